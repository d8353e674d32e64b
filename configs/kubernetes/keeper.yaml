# Holds each host's donated memory, so that the pages in it outlive the node's pod.
# Choose the hosts before you apply this: kubectl label node HOST kvstore/donor=true
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: kvstore-keeper
spec:
  # A keeper needs no upgrade, so a change here goes in only as you delete each pod.
  updateStrategy: {type: OnDelete}
  selector:
    matchLabels: {app: kvstore-keeper}
  template:
    metadata:
      labels: {app: kvstore-keeper}
    spec:
      enableServiceLinks: false
      nodeSelector: {kvstore/donor: "true"}
      tolerations:
        - {operator: Exists, effect: NoSchedule}  # Hosts with accelerators are often tainted, each in its own way.
      containers:
        - name: keeper
          image: kvstore
          command: [kvstore-keeper, --dram-size, 64GB, --pin, required]
          # Kubernetes grants an added capability only to root, so this runs as root with no other.
          securityContext:
            runAsUser: 0
            runAsGroup: 10001
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL], add: [IPC_LOCK]}
          resources:
            requests: {cpu: 100m, memory: 70Gi}  # dram_size, the 5% reserve, and page tables
            limits: {memory: 70Gi}  # A pod gets none of the host's huge pages unless you add hugepages-2Mi here.
          volumeMounts:
            - {name: sockets, mountPath: /run/kvstore}
      volumes:
        - {name: sockets, hostPath: {path: /run/kvstore, type: DirectoryOrCreate}}
