# With this job, a Prometheus in the cluster finds the server of every run. One that follows the usual
# prometheus.io annotations needs no such job.
scrape_configs:
  - job_name: fedrig
    scrape_interval: 2s
    kubernetes_sd_configs:
      - role: pod
        selectors:
          - role: pod
            label: app.kubernetes.io/name=fedrig,app.kubernetes.io/component=server
    relabel_configs:
      - source_labels: [__meta_kubernetes_pod_label_app_kubernetes_io_instance]
        target_label: instance
