# For Generate and HTTP. A Step sequence lives in one pod, so schedulers use the pods' own addresses.
apiVersion: v1
kind: Service
metadata:
  name: polylora
spec:
  ipFamilyPolicy: PreferDualStack
  selector:
    app.kubernetes.io/name: polylora
  ports:
    - name: grpc
      port: 50051
      appProtocol: kubernetes.io/h2c
    - name: http
      port: 8000
      appProtocol: http
