# The server, read-only, for a site on S3 that `folkrec publish` keeps up to date. Each pod follows its switches.
# First push the image that the Dockerfile builds, name it below, and make two secrets:
#   kubectl create secret generic folkrec-token --from-literal=token="$(openssl rand -hex 24)"
#   kubectl create secret generic folkrec-s3 --from-env-file=aws.env
# To take writes, mount a site from a ReadWriteOnce volume instead, with one replica and the Recreate strategy.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: folkrec-serve
spec:
  replicas: 2
  selector:
    matchLabels: &labels {app: folkrec-serve}
  template:
    metadata:
      labels: *labels
    spec:
      containers:
        - name: serve
          image: folkrec:latest
          args: [folkrec, serve, "s3://my-bucket/site", --host, 0.0.0.0, --port, "8080", --memory, 3G]
          env:
            - name: FOLKREC_TOKEN
              valueFrom:
                secretKeyRef: {name: folkrec-token, key: token}
          envFrom:
            - secretRef: {name: folkrec-s3}
          ports:
            - {name: http, containerPort: 8080}
          startupProbe:  # it listens only once it is warm
            httpGet: &healthz {path: /healthz, port: http}
            periodSeconds: 5
            failureThreshold: 120
          readinessProbe:
            httpGet: *healthz
          resources:
            requests: {cpu: "1", memory: 4Gi}
            limits: {memory: 4Gi}
          securityContext: {allowPrivilegeEscalation: false, runAsNonRoot: true}
---
apiVersion: v1
kind: Service
metadata:
  name: folkrec-serve
spec:
  selector: {app: folkrec-serve}
  ports:
    - {name: http, port: 8080, targetPort: http}
