# KVSTORE_TOKEN=$(openssl rand -hex 16) docker compose -f docker/compose.yaml up
# Grafana is then at http://127.0.0.1:3000. Add --profile sglang to start an engine as well.
# After a new build, a plain `up` replaces the keepers too. To keep the pages, use: up -d --no-deps meta node1 node2
name: kvstore

x-cluster: &cluster
  KVSTORE_TOKEN: ${KVSTORE_TOKEN:?set KVSTORE_TOKEN to a secret of your choice}
  KVSTORE_META_SERVICE_URL: tcp://meta:5000

# A keeper holds the memory of the node that has the same socket folder.
x-keeper: &keeper
  image: kvstore
  pull_policy: never
  network_mode: none
  mem_limit: 2560m
  ulimits: {memlock: -1}
  volumes: [sockets:/run/kvstore]
  depends_on: [meta]  # It builds the image.
  restart: unless-stopped

x-node: &node
  image: kvstore
  pull_policy: never
  mem_limit: 768m
  volumes: [sockets:/run/kvstore, disks:/var/cache/kvstore]
  restart: unless-stopped

services:
  meta:
    image: kvstore
    build: {context: .., dockerfile: docker/Dockerfile}
    environment: *cluster
    command: [kvstore-meta, --listen-url, "tcp://0.0.0.0:5000", --metrics-url, "http://0.0.0.0:8000"]
    volumes: [state:/var/lib/kvstore]
    restart: unless-stopped

  keeper1:
    <<: *keeper
    command: [kvstore-keeper, --socket-dir, /run/kvstore/1, --dram-size, 2GB]

  node1:
    <<: *node
    command: [kvstore-node, --socket-dir, /run/kvstore/1, --use-keeper, --node-name, node1]
    environment: {<<: *cluster, KVSTORE_DISK_DIR: /var/cache/kvstore/1, KVSTORE_DISK_SIZE: 8GB}
    depends_on: [meta, keeper1]

  keeper2:
    <<: *keeper
    command: [kvstore-keeper, --socket-dir, /run/kvstore/2, --dram-size, 2GB]

  node2:
    <<: *node
    command: [kvstore-node, --socket-dir, /run/kvstore/2, --use-keeper, --node-name, node2]
    environment: {<<: *cluster, KVSTORE_DISK_DIR: /var/cache/kvstore/2, KVSTORE_DISK_SIZE: 8GB}
    depends_on: [meta, keeper2]

  prometheus:
    image: prom/prometheus:v3.5.0
    volumes:
      - ./prometheus.yaml:/etc/prometheus/prometheus.yml:ro
      - ../configs/monitoring/alerts.yaml:/etc/prometheus/alerts.yaml:ro

  grafana:
    image: grafana/grafana:12.1.0
    ports: ["127.0.0.1:3000:3000"]
    volumes:
      - ./grafana-datasource.yaml:/etc/grafana/provisioning/datasources/kvstore.yaml:ro
      - ./grafana-dashboards.yaml:/etc/grafana/provisioning/dashboards/kvstore.yaml:ro
      - ../configs/monitoring/dashboard.json:/etc/kvstore/dashboards/kvstore.json:ro

  # Mounting the nodes' socket folder is all that shared memory takes: the socket hands over the segments.
  sglang:
    profiles: [sglang]
    build: {context: .., dockerfile: docker/sglang.Dockerfile}
    environment: *cluster
    command: >-
      python3 -m sglang.launch_server --model-path ${MODEL:-Qwen/Qwen3-0.6B} --host 0.0.0.0 --page-size 64
      --enable-hierarchical-cache --hicache-write-policy write_through --hicache-storage-backend kvstore
    group_add: ["10001"]
    volumes: [sockets:/run/kvstore]
    ports: ["127.0.0.1:30000:30000"]
    shm_size: 8g
    deploy: {resources: {reservations: {devices: [{driver: nvidia, count: 1, capabilities: [gpu]}]}}}
    depends_on: [node1, node2]

volumes:
  disks:
  sockets:
  state:
