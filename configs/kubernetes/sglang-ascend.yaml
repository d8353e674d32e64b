# SGLang on an Ascend host, in place of sglang.yaml. It expects Ascend's device plugin and container runtime.
# The other files serve as they are, since nodes use no NPU. Many of these hosts are aarch64, so build for that.
apiVersion: v1
kind: Pod
metadata:
  name: sglang-ascend
spec:
  enableServiceLinks: false
  tolerations:
    - {key: huawei.com/Ascend910, operator: Exists, effect: NoSchedule}
  securityContext: {supplementalGroups: [10001]}  # the group of the node's socket
  containers:
    - name: sglang-ascend
      # Build it from docker/sglang.Dockerfile, with SGLANG_IMAGE set to SGLang's image for your NPU.
      image: sglang-ascend-kvstore
      command: [python3, -m, sglang.launch_server]
      # On an NPU, SGLang chooses --hicache-io-backend and --hicache-mem-layout itself.
      args:
        - --model-path=Qwen/Qwen3-0.6B
        - --host=0.0.0.0
        - --device=npu
        - --attention-backend=ascend
        - --page-size=128
        - --enable-hierarchical-cache
        - --hicache-write-policy=write_through
        - --hicache-storage-backend=kvstore
        - '--hicache-storage-backend-extra-config={"meta_service_url": "tcp://kvstore-meta:5000", "attach": "background"}'
      env:
        - {name: KVSTORE_TOKEN_FILE, value: /etc/kvstore/token}
      resources:
        limits: {huawei.com/Ascend910: 1}  # `kubectl describe node` shows your plugin's name for it.
      volumeMounts:
        - {name: driver, mountPath: /usr/local/Ascend/driver, readOnly: true}
        - {name: sockets, mountPath: /run/kvstore}  # Shared memory needs nothing more.
        - {name: shm, mountPath: /dev/shm}  # for SGLang itself
        - {name: token, mountPath: /etc/kvstore, readOnly: true}
  volumes:
    - {name: driver, hostPath: {path: /usr/local/Ascend/driver, type: Directory}}
    - {name: token, secret: {secretName: kvstore}}
    - {name: sockets, hostPath: {path: /run/kvstore, type: DirectoryOrCreate}}
    - {name: shm, emptyDir: {medium: Memory}}
