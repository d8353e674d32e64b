apiVersion: v1
kind: Pod
metadata:
  name: sglang
spec:
  enableServiceLinks: false
  tolerations:
    - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
  securityContext: {supplementalGroups: [10001]}  # the group of the node's socket
  containers:
    - name: sglang
      image: sglang-kvstore  # Build it from docker/sglang.Dockerfile.
      command: [python3, -m, sglang.launch_server]
      args:
        - --model-path=Qwen/Qwen3-0.6B
        - --host=0.0.0.0
        - --page-size=64
        - --enable-hierarchical-cache
        - --hicache-write-policy=write_through
        - --hicache-storage-backend=kvstore
        - '--hicache-storage-backend-extra-config={"meta_service_url": "tcp://kvstore-meta:5000", "attach": "background"}'
      env:
        - {name: KVSTORE_TOKEN_FILE, value: /etc/kvstore/token}
      resources:
        limits: {nvidia.com/gpu: 1}
      volumeMounts:
        - {name: sockets, mountPath: /run/kvstore}  # Shared memory needs nothing more.
        - {name: shm, mountPath: /dev/shm}  # for SGLang itself
        - {name: token, mountPath: /etc/kvstore, readOnly: true}
  volumes:
    - {name: token, secret: {secretName: kvstore}}
    - {name: sockets, hostPath: {path: /run/kvstore, type: DirectoryOrCreate}}
    - {name: shm, emptyDir: {medium: Memory}}
