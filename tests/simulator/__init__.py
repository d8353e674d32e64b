"""A whole cluster in one process: the real cores of the service, the nodes and the clients, on a virtual clock."""
