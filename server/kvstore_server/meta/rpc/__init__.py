"""The service's port. It authenticates peers, and carries their messages in bare frames or over gRPC."""
