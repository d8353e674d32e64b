"""The client's decisions: what to ask, whom to trust and when to retry. It has no socket, thread or clock."""
