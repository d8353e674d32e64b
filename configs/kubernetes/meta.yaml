apiVersion: v1
kind: Service
metadata:
  name: kvstore-meta
spec:
  selector: {app: kvstore-meta}
  ports:
    - {name: control, port: 5000}
    - {name: metrics, port: 8000}
---
# A StatefulSet, for the volume that remembers clears. A restart loses no page.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: kvstore-meta
spec:
  serviceName: kvstore-meta
  selector:
    matchLabels: {app: kvstore-meta}
  template:
    metadata:
      labels: {app: kvstore-meta}
      # These metrics cover the nodes too, which serve none of their own.
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "8000", prometheus.io/path: /metrics}
    spec:
      enableServiceLinks: false  # They would set KVSTORE_META_* variables.
      securityContext: {runAsNonRoot: true, runAsUser: 10001, fsGroup: 10001}
      containers:
        - name: meta
          image: kvstore  # Build it from docker/Dockerfile, and push it to your registry.
          command: [kvstore-meta, --listen-url, "tcp://0.0.0.0:5000", --metrics-url, "http://0.0.0.0:8000"]
          env:
            - {name: KVSTORE_TOKEN_FILE, value: /etc/kvstore/token}
          resources:
            requests: {cpu: "1", memory: 4Gi}  # enough for 10 million parts
            limits: {memory: 4Gi}
          livenessProbe: {httpGet: {path: /health, port: 8000}, timeoutSeconds: 5, failureThreshold: 6}
          readinessProbe: {httpGet: {path: /ready, port: 8000}, timeoutSeconds: 5, periodSeconds: 2}
          volumeMounts:
            - {name: state, mountPath: /var/lib/kvstore}
            - {name: token, mountPath: /etc/kvstore, readOnly: true}
      volumes:
        - {name: token, secret: {secretName: kvstore}}
  volumeClaimTemplates:
    - metadata:
        name: state
      spec:
        accessModes: [ReadWriteOnce]
        resources: {requests: {storage: 1Gi}}
