apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: shop-seawall
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: shop
  # The rules and the dashboard take one job to be one service.
  jobLabel: app.kubernetes.io/name
  podMetricsEndpoints:
    - port: seawall-admin
      interval: 15s
