"""The way of a request through the proxy. Start at `handle.py`."""
