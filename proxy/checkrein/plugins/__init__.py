"""Loads policies, and runs their hooks."""
