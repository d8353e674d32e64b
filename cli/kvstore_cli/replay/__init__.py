"""`kvstore replay`."""
