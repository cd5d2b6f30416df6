"""Tokens, prices and estimates."""
