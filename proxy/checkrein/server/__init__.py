"""The HTTP server: the provider routes, and the operator's."""
