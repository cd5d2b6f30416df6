"""Reads a request into the history that policies see, by the table of clients."""
