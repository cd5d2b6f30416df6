"""Counts tokens, with no network."""
