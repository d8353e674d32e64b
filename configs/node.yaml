# A node on the metadata service's host:  kvstore-node --config configs/node.yaml
meta_service_url: tcp://127.0.0.1:5000

# A size, a percentage of the host's memory, or auto. `kvstore doctor` recommends one.
dram_size: 4GB

# auto warns and goes on when the memory cannot be locked; required refuses to start.
pin: auto
