# One run on the Dask Kubernetes operator: it starts a cluster, runs folkrec, and removes the cluster.
# First push the image that the Dockerfile builds, name it below, and make two secrets:
#   cluster/hosts/make-keys.sh keys && kubectl create secret generic folkrec-tls --from-file=keys
#   kubectl create secret generic folkrec-s3 --from-env-file=aws.env
apiVersion: kubernetes.dask.org/v1
kind: DaskJob
metadata:
  name: folkrec
spec:
  job:
    spec:
      restartPolicy: Never  # a bad row would fail for ever, and hold the workers. Applying this again resumes.
      volumes: &volumes
        - name: tls
          secret: {secretName: folkrec-tls}
      containers:
        - name: job
          image: &image folkrec:latest
          args: [folkrec, run, "s3://my-bucket/tags/", --out, "s3://my-bucket/store.zarr",
                 --export, "s3://my-bucket/lists.parquet", --cluster, "tls://folkrec-scheduler:8786"]
          env: &tls
            - {name: DASK_DISTRIBUTED__COMM__REQUIRE_ENCRYPTION, value: "true"}
            - {name: DASK_DISTRIBUTED__COMM__TLS__CA_FILE, value: /tls/cert.pem}
            - {name: DASK_DISTRIBUTED__COMM__TLS__CLIENT__CERT, value: /tls/cert.pem}
            - {name: DASK_DISTRIBUTED__COMM__TLS__CLIENT__KEY, value: /tls/key.pem}
            - {name: DASK_DISTRIBUTED__COMM__TLS__SCHEDULER__CERT, value: /tls/cert.pem}
            - {name: DASK_DISTRIBUTED__COMM__TLS__SCHEDULER__KEY, value: /tls/key.pem}
            - {name: DASK_DISTRIBUTED__COMM__TLS__WORKER__CERT, value: /tls/cert.pem}
            - {name: DASK_DISTRIBUTED__COMM__TLS__WORKER__KEY, value: /tls/key.pem}
          envFrom: &s3
            - secretRef: {name: folkrec-s3}
          volumeMounts: &mounts
            - {name: tls, mountPath: /tls, readOnly: true}
          resources: &small
            requests: {cpu: "1", memory: 2Gi}
            limits: {memory: 4Gi}
  cluster:
    spec:
      scheduler:
        spec:
          volumes: *volumes
          containers:
            - name: scheduler
              image: *image
              args: [dask, scheduler, --protocol, tls, --no-dashboard, --dashboard-address, "127.0.0.1:0"]
              env: *tls
              volumeMounts: *mounts
              resources: *small
              ports:
                - {name: tcp-comm, containerPort: 8786, protocol: TCP}
              readinessProbe:
                tcpSocket: {port: tcp-comm}
        service:
          type: ClusterIP
          selector:
            dask.org/cluster-name: folkrec
            dask.org/component: scheduler
          ports:
            - {name: tcp-comm, port: 8786, targetPort: tcp-comm, protocol: TCP}
      worker:
        replicas: 4
        spec:
          volumes: *volumes
          containers:
            - name: worker
              image: *image
              args: [dask, worker, "tls://folkrec-scheduler:8786", --name, $(DASK_WORKER_NAME), --nthreads, "4",
                     --memory-limit, 8GiB, --no-dashboard, --dashboard-address, "127.0.0.1:0"]
              env: *tls
              envFrom: *s3
              volumeMounts: *mounts
              resources:
                requests: {cpu: "4", memory: 8Gi}
                limits: {memory: 8Gi}
