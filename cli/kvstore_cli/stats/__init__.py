"""`kvstore stats` and `kvstore top`."""
