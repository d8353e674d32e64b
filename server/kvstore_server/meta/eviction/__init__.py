"""Which pages go when space is needed: the evictor, and a file for each policy. Only the core uses it."""
