apiVersion: 1
providers:
  - {name: kvstore, type: file, options: {path: /etc/kvstore/dashboards}}
