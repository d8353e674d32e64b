# SGLang's side:  --hicache-storage-backend kvstore --hicache-storage-backend-extra-config @configs/sglang.yaml
# SGLang itself reads this file, and takes no comments in JSON.
meta_service_url: tcp://127.0.0.1:5000

# Start without a cluster, and connect when there is one.
attach: background

# Each rank can donate memory through a node of its own, whose pages end with the engine.
# A separate kvstore-node outlives engine restarts and is the better choice.
# dram_size: 4GB
