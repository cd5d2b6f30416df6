"""Secrets and their placeholders: taking them out of a request's bytes, and putting them back in a reply's."""
