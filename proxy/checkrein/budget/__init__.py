"""Limits and what counts against them: prices, estimates, reservations and the ledger."""
