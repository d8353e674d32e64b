"""`kvstore replay`: reads a trace, and simulates eviction on it."""
