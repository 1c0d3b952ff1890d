# What docker-compose.yml runs.
global:
  scrape_interval: 5s
  evaluation_interval: 15s

rule_files: [alerts.yaml]

scrape_configs:
  - job_name: inquest
    static_configs:
      - targets: ["inquest:9464"]
