# For a Prometheus in the cluster. It scrapes pods, ready or not: a held trainer has most to tell.
rule_files: [alerts.yml]

scrape_configs:
  - job_name: stream-ctr
    kubernetes_sd_configs:
      - role: pod
    relabel_configs:
      - source_labels: [__meta_kubernetes_pod_label_app_kubernetes_io_name]
        regex: stream-ctr-(trainer|scorer|worker)
        action: keep
      - source_labels: [__meta_kubernetes_pod_label_app_kubernetes_io_name]
        target_label: job
      - source_labels: [__meta_kubernetes_pod_name]
        target_label: instance
