"""The node's decisions: what it holds, where, and what it tells the service. It has no socket, thread or clock."""
