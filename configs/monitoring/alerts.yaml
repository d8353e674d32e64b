# Prometheus alert rules. They expect a scrape job named kvstore, with every kvstore-meta as a target.
# Clusters that share a Prometheus must differ in job, namespace or cluster, and one cluster's services must not.
groups:
  - name: kvstore
    rules:
      - alert: KVStoreNoLeader
        # A pod's target vanishes with it, so a cluster is remembered for a day. The last line is for no target at all.
        expr: >-
          group by (job, namespace, cluster) (up{job="kvstore"} or last_over_time(kvstore_leader[1d]))
          unless group by (job, namespace, cluster) (kvstore_leader == 1)
          or absent(up{job="kvstore"} or last_over_time(kvstore_leader[1d]))
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: No metadata service leads, so every lookup misses. Check kvstore-meta, and etcd if there are standbys.
      - alert: KVStoreNoNodes
        expr: kvstore_nodes == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No node is serving. Check kvstore-node's log.
      - alert: KVStoreNodeLost
        expr: increase(kvstore_events_total{kind="node_lost"}[10m]) > 0 or kvstore_silent_nodes > 0
        labels: {severity: warning}
        annotations:
          summary: A node is gone or not answering. kvstore stats --since 1h names it.
      - alert: KVStoreNodeHalfWorks
        expr: max_over_time(kvstore_node_complaints[1m])
        for: 3m
        labels: {severity: warning}
        annotations:
          summary: >-
            Node {{ $labels.node }} is {{ $labels.kind }} from {{ $labels.engine }}, though it sends heartbeats.
            Run kvstore doctor on that engine's host.
      - alert: KVStoreDriveOut
        expr: kvstore_disk_failed_drives > 0
        labels: {severity: warning}
        annotations:
          summary: A node has taken out a drive that is full, failing or hung. kvstore stats names it.
      - alert: KVStoreChecksumFailures
        expr: increase(kvstore_missed_pages_total{reason="corrupt"}[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: A node found damaged pages in its memory or on its disk. They were missed, not served.
      - alert: KVStoreClientsFail
        expr: >-
          sum by (job, namespace, cluster, kind)
          (rate(kvstore_client_troubles_total{kind=~"timeouts|failed_put_pages"}[5m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Engines time out or cannot write. kvstore stats shows which; run kvstore doctor on their hosts.
      - alert: KVStoreHitRateHalved
        expr: >-
          sum by (job, namespace, cluster) (rate(kvstore_found_pages_total[15m]))
          / sum by (job, namespace, cluster) (rate(kvstore_lookup_pages_total[15m]))
          < 0.5 * sum by (job, namespace, cluster) (rate(kvstore_found_pages_total[6h]))
          / sum by (job, namespace, cluster) (rate(kvstore_lookup_pages_total[6h]))
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The hit rate is under half its usual. kvstore stats --since 1h shows what changed.
      - alert: KVStoreUnpinnedNodes
        expr: kvstore_unpinned_nodes > 0
        for: 10m
        labels: {severity: info}
        annotations:
          summary: A node's memory may be swapped out. Its log says how to raise the lock limit.
