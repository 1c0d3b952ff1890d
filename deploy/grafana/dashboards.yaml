apiVersion: 1
providers:
  - name: inquest
    type: file
    options:
      path: /etc/grafana/dashboards
