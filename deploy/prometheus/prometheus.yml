global:
  scrape_interval: 5s
  evaluation_interval: 15s

rule_files: [alerts.yml]

# The alerts and the dashboard know the processes by these job names.
scrape_configs:
  - job_name: stream-ctr-trainer
    static_configs:
      - targets: ["trainer:9100"]
  - job_name: stream-ctr-scorer
    static_configs:
      - targets: ["scorer:8080"]
  - job_name: stream-ctr-worker  # no targets without compose.workers.yaml
    dns_sd_configs:
      - {names: [worker], type: A, port: 9100}
