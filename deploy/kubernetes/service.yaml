apiVersion: v1
kind: Service
metadata:
  name: shop
spec:
  selector:
    app.kubernetes.io/name: shop
  ports:
    # Seawall's public port. A write that goes straight to the API's own port invalidates nothing.
    - { name: http, port: 80, targetPort: 9900 }
