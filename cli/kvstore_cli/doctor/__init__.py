"""`kvstore doctor`."""
