# Prometheus alert rules. They expect a scrape job named kvstore, with every kvstore-meta as a target.
# Clusters that share a Prometheus must differ in job, namespace or cluster, and one cluster's services must not.
# Each alert's runbook annotation names its section in kvstore's manual.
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
          runbook: docs/runbook.md#kvstorenoleader
      - alert: KVStoreNoNodes
        expr: kvstore_nodes == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No node is serving. Check kvstore-node's log.
          runbook: docs/runbook.md#kvstorenonodes
      - alert: KVStoreNodeLost
        expr: increase(kvstore_events_total{kind="node_lost"}[10m]) > 0 or kvstore_silent_nodes > 0
        labels: {severity: warning}
        annotations:
          summary: A node is gone or not answering. kvstore stats --since 1h names it.
          runbook: docs/runbook.md#kvstorenodelost
      - alert: KVStoreNodeHalfWorks
        expr: max_over_time(kvstore_node_complaints[1m])
        for: 3m
        labels: {severity: warning}
        annotations:
          summary: >-
            Node {{ $labels.node }} is {{ $labels.kind }} from {{ $labels.engine }}, though it sends heartbeats.
            Run kvstore doctor on that engine's host.
          runbook: docs/runbook.md#kvstorenodehalfworks
      - alert: KVStoreDriveOut
        expr: kvstore_disk_failed_drives > 0
        labels: {severity: warning}
        annotations:
          summary: A node has taken out a drive that is full, failing or hung. kvstore stats names it.
          runbook: docs/runbook.md#kvstoredriveout
      - alert: KVStoreChecksumFailures
        # The first line is damage that clients saw. The second is damage that a node found before any client read it.
        expr: >-
          sum by (job, namespace, cluster) (increase(kvstore_client_troubles_total{kind="checksum_failures"}[15m])) > 0
          or sum by (job, namespace, cluster) (increase(kvstore_missed_pages_total{reason="corrupt"}[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: Pages were damaged in a node's memory, on its disk or on the network. They were missed, not served.
          runbook: docs/runbook.md#kvstorechecksumfailures
      - alert: KVStoreClientsFail
        expr: >-
          sum by (job, namespace, cluster, kind)
          (rate(kvstore_client_troubles_total{kind=~"timeouts|failed_put_pages"}[5m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Engines time out or cannot write. kvstore stats shows which; run kvstore doctor on their hosts.
          runbook: docs/runbook.md#kvstoreclientsfail
      - alert: KVStoreHitRateHalved
        # The rate is in tokens, or in pages for a model whose pages have no tokens. It is too noisy to judge where it
        # is usually under 5%, or where few pages are asked for.
        expr: >-
          (sum by (job, namespace, cluster, model) (rate(kvstore_fetched_tokens_total[15m]))
          / (sum by (job, namespace, cluster, model) (rate(kvstore_asked_tokens_total[15m])) > 0)
          or sum by (job, namespace, cluster, model) (rate(kvstore_fetched_pages_total[15m]))
          / sum by (job, namespace, cluster, model) (rate(kvstore_lookup_pages_total[15m])))
          < 0.5 * (
          (sum by (job, namespace, cluster, model) (rate(kvstore_fetched_tokens_total[6h]))
          / (sum by (job, namespace, cluster, model) (rate(kvstore_asked_tokens_total[6h])) > 0)
          or sum by (job, namespace, cluster, model) (rate(kvstore_fetched_pages_total[6h]))
          / sum by (job, namespace, cluster, model) (rate(kvstore_lookup_pages_total[6h])))
          > 0.05)
          and sum by (job, namespace, cluster, model) (increase(kvstore_lookup_pages_total[15m])) > 1000
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: >-
            The hit rate of {{ $labels.model }} is under half of what is usual.
            kvstore stats --since 1h shows what changed.
          runbook: docs/runbook.md#kvstorehitratehalved
      - alert: KVStoreUnpinnedNodes
        expr: kvstore_unpinned_nodes > 0
        for: 10m
        labels: {severity: info}
        annotations:
          summary: A node's memory may be swapped out. Its log says how to raise the lock limit.
          runbook: docs/runbook.md#kvstoreunpinnednodes
      - alert: KVStoreQuotaUnmatched
        # Until an engine attaches, no quota can match.
        expr: kvstore_unmatched_quotas > 0 and kvstore_ranks > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: A label in namespace_quotas is that of no model, so its quota limits nothing. kvstore stats names it.
          runbook: docs/runbook.md#kvstorequotaunmatched
