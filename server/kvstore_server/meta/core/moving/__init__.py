"""Has parts copied from node to node: for replicas, and to drain a node."""
