"""What both daemons need to be a process: a command line, listening sockets, connection limits and HTTP routes."""
