"""`kvstore verify`."""
