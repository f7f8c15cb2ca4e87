apiVersion: 1
providers:
  - name: quietct
    type: file
    options:
      path: /etc/grafana/dashboards
