"""The connections to the service and the nodes, and the background threads that repair them."""
