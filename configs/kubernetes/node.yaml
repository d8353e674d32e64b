# Run this on the same hosts as keeper.yaml. A node waits for its host's keeper.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: kvstore-node
spec:
  # The keeper holds the pages meanwhile. It lends them to one node at a time, so the old pod must end first.
  updateStrategy: {type: RollingUpdate, rollingUpdate: {maxUnavailable: 1, maxSurge: 0}}
  selector:
    matchLabels: {app: kvstore-node}
  template:
    metadata:
      labels: {app: kvstore-node}
    spec:
      enableServiceLinks: false
      nodeSelector: {kvstore/donor: "true"}
      tolerations:
        - {operator: Exists, effect: NoSchedule}  # Hosts with accelerators are often tainted, each in its own way.
      containers:
        - name: node
          image: kvstore
          command: [kvstore-node, --use-keeper, --metrics-url, "http://0.0.0.0:8001"]
          env:
            - {name: KVSTORE_META_SERVICE_URL, value: "tcp://kvstore-meta:5000"}
            - {name: KVSTORE_TOKEN_FILE, value: /etc/kvstore/token}
            - {name: KVSTORE_NODE_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
            # The disk tier, with a folder on each drive. On hosts with none, remove these two and the volume nvme0.
            - {name: KVSTORE_DISK_DIR, value: /disks/nvme0/kvstore}
            - {name: KVSTORE_DISK_SIZE, value: 1TB}
          # The host's socket folder belongs to root.
          # RDMA also needs IPC_LOCK, /dev/infiniband, hostNetwork and its dnsPolicy: see docs/rdma.md.
          securityContext:
            runAsUser: 0
            runAsGroup: 10001
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          resources:
            requests: {cpu: "2", memory: 8Gi}  # enough for 4 million parts, and the disk's staging memory
            limits: {memory: 8Gi}
          livenessProbe: {httpGet: {path: /health, port: 8001}, timeoutSeconds: 10, failureThreshold: 6}
          readinessProbe: {httpGet: {path: /ready, port: 8001}, timeoutSeconds: 5}
          volumeMounts:
            - {name: sockets, mountPath: /run/kvstore}
            - {name: nvme0, mountPath: /disks/nvme0}
            - {name: token, mountPath: /etc/kvstore, readOnly: true}
      volumes:
        - {name: nvme0, hostPath: {path: /mnt/nvme0, type: Directory}}
        - {name: token, secret: {secretName: kvstore}}
        - {name: sockets, hostPath: {path: /run/kvstore, type: DirectoryOrCreate}}
