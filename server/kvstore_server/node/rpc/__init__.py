"""The node's Unix socket and TCP port, with a thread for each client's connection."""
