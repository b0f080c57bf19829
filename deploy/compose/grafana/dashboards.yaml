apiVersion: 1
providers:
  - name: Seawall
    options:
      path: /dashboards
