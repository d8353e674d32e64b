"""The host that a process runs on: its identity, its system calls, and child processes."""
