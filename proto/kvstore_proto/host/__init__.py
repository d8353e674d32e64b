"""The host that a process runs on: its identity, /proc, system calls, sibling ranks, and daemons as children."""
