apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: kvstore-node
spec:
  # A node's restart empties it, so a new version goes in only as you delete each pod.
  updateStrategy: {type: OnDelete}
  selector:
    matchLabels: {app: kvstore-node}
  template:
    metadata:
      labels: {app: kvstore-node}
    spec:
      enableServiceLinks: false
      containers:
        - name: node
          image: kvstore
          command: [kvstore-node, --dram-size, 64GB, --pin, required, --metrics-url, "http://0.0.0.0:8001"]
          env:
            - {name: KVSTORE_META_SERVICE_URL, value: "tcp://kvstore-meta:5000"}
            - {name: KVSTORE_TOKEN, valueFrom: {secretKeyRef: {name: kvstore, key: token}}}
            - {name: KVSTORE_NODE_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
          # Kubernetes grants an added capability only to root, so this runs as root with no other.
          securityContext:
            runAsUser: 0
            runAsGroup: 10001
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL], add: [IPC_LOCK]}
          resources:
            requests: {cpu: "2", memory: 70Gi}  # dram_size, the 5% reserve, and page tables
            limits: {memory: 70Gi}
          livenessProbe: {httpGet: {path: /health, port: 8001}, timeoutSeconds: 10, failureThreshold: 6}
          readinessProbe: {httpGet: {path: /ready, port: 8001}, timeoutSeconds: 5}
          volumeMounts:
            - {name: sockets, mountPath: /run/kvstore}
      volumes:
        - {name: sockets, hostPath: {path: /run/kvstore, type: DirectoryOrCreate}}
