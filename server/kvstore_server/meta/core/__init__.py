"""The service's decisions, behind one entrance: `Core.handle`. It has no socket, thread or clock."""
