"""Stands in for Mooncake in benchmarks/rdma_cost.py."""
