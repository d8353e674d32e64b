"""The node's second tier. `tier.py` puts it together, and docs/disk.md says how it behaves."""
