global:
  scrape_interval: 15s
rule_files: [alerts.yaml]
scrape_configs:
  - job_name: kvstore
    static_configs:
      - targets: ["meta:8000"]
