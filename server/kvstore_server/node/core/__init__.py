"""The node's decisions: what it holds, where, for how long, and what it tells the service. It does no I/O itself."""
