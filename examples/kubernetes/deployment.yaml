# Replace the image, and give the service account the permissions that
# `kinlease iam-policy` prints. This manifest has not been run on a cluster.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: billing
spec:
  replicas: 3
  strategy:
    rollingUpdate:
      maxUnavailable: 0 # a successor is ready before a pod is stopped
  selector:
    matchLabels:
      app: billing
  template:
    metadata:
      labels:
        app: billing
    spec:
      serviceAccountName: billing
      # Longer than the client record max age (10 s) plus the drain timeout (20 s).
      terminationGracePeriodSeconds: 45
      containers:
        - name: billing
          image: billing:1
          args: ["-stream=orders", "-listen=:8080"]
          env:
            - name: AWS_REGION
              value: us-east-1
          ports:
            - name: http
              containerPort: 8080
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 2
          livenessProbe:
            httpGet: {path: /livez, port: http}
