"""What both daemons need to be a process: a command line, output, health, sockets, limits and HTTP routes."""
