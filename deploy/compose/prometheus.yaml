global:
  scrape_interval: 15s
  evaluation_interval: 15s
rule_files: [/etc/prometheus/alerts.yaml]
scrape_configs:
  - job_name: checkrein
    static_configs:
      - targets: ["checkrein:9464"]
