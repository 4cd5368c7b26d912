apiVersion: 1
providers:
  - name: kmcd
    type: file
    options:
      path: /etc/grafana/dashboards
