"""RDMA, through Mooncake Transfer Engine in a child process. docs/rdma.md describes it."""
