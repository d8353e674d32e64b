"""`kvstore drain`."""
