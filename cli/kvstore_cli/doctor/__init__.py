"""`kvstore doctor`: checks of this host's memory, and of the way from here to a cluster."""
