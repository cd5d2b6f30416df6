"""Which session and thread a request belongs to."""
