# Two drivers, one of which waits, and three executors. See docs/deploy.md.
apiVersion: v1
kind: ConfigMap
metadata:
  name: tranche-job
data:
  job.toml: |
    name = "big-orders"
    checkpoint = "s3://BUCKET/checkpoints/big-orders"
    sql = "SELECT id, shop, amount FROM orders WHERE amount >= 50"

    [kafka]
    "bootstrap.servers" = "kafka:9092"

    [source.orders]
    topics = ["orders"]
    format = "json"
    schema = "id BIGINT NOT NULL, shop TEXT, amount BIGINT"

    [sink]
    type = "kafka"
    topic = "big-orders"
---
# Gives each driver a name of its own, which must resolve before the driver is ready.
apiVersion: v1
kind: Service
metadata:
  name: tranche-drivers
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: { app: tranche-driver }
  ports: [{ name: grpc, port: 7077 }]
---
# Only the active driver is ready, so this always leads to it.
apiVersion: v1
kind: Service
metadata:
  name: tranche
spec:
  selector: { app: tranche-driver }
  ports: [{ name: http, port: 4040 }]
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: tranche-driver
spec:
  serviceName: tranche-drivers
  replicas: 2
  # A waiting driver is never ready, so nothing may wait for that. To update, delete the pods one at a time.
  podManagementPolicy: Parallel
  updateStrategy: { type: OnDelete }
  selector:
    matchLabels: { app: tranche-driver }
  template:
    metadata:
      labels: { app: tranche-driver }
    spec:
      terminationGracePeriodSeconds: 60
      # The variables of a Service named tranche-* would begin TRANCHE_, as those of flags do.
      enableServiceLinks: false
      automountServiceAccountToken: false
      containers:
        - name: driver
          image: tranche:local
          args: [driver, /job/job.toml, --listen=0.0.0.0:7077, --advertise=$(POD_NAME).tranche-drivers, --http=0.0.0.0:4040]
          env:
            - { name: POD_NAME, valueFrom: { fieldRef: { fieldPath: metadata.name } } }
            - { name: TRANCHE_LOG_FORMAT, value: json }
          envFrom: [{ secretRef: { name: tranche } }]
          ports: [{ name: grpc, containerPort: 7077 }, { name: http, containerPort: 4040 }]
          livenessProbe: { httpGet: { path: /healthz, port: http } }
          readinessProbe: { httpGet: { path: /readyz, port: http }, periodSeconds: 2 }
          resources:
            requests: { cpu: 250m, memory: 256Mi }
            limits: { memory: 512Mi }
          securityContext: { runAsNonRoot: true, readOnlyRootFilesystem: true, allowPrivilegeEscalation: false }
          volumeMounts: [{ name: job, mountPath: /job }]
      volumes: [{ name: job, configMap: { name: tranche-job } }]
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: tranche-executor
spec:
  replicas: 3
  selector:
    matchLabels: { app: tranche-executor }
  template:
    metadata:
      labels: { app: tranche-executor }
    spec:
      terminationGracePeriodSeconds: 60
      enableServiceLinks: false
      automountServiceAccountToken: false
      containers:
        - name: executor
          image: tranche:local
          args:
            - executor
            - --driver=tranche-driver-0.tranche-drivers:7077,tranche-driver-1.tranche-drivers:7077
            - --listen=0.0.0.0:7078
            - --advertise=$(POD_IP)
            - --http=0.0.0.0:4040
            - --slots=2
          env:
            - { name: POD_IP, valueFrom: { fieldRef: { fieldPath: status.podIP } } }
            - { name: TRANCHE_LOG_FORMAT, value: json }
          envFrom: [{ secretRef: { name: tranche } }]
          ports: [{ name: shuffle, containerPort: 7078 }, { name: http, containerPort: 4040 }]
          livenessProbe: { httpGet: { path: /healthz, port: http } }
          readinessProbe: { httpGet: { path: /readyz, port: http }, periodSeconds: 2 }
          # --memory defaults to this limit.
          resources:
            requests: { cpu: "2", memory: 2Gi }
            limits: { memory: 2Gi }
          securityContext: { runAsNonRoot: true, readOnlyRootFilesystem: true, allowPrivilegeEscalation: false }
          # Files that the job names, such as a schema_file, must be where the driver has them.
          volumeMounts: [{ name: job, mountPath: /job }, { name: scratch, mountPath: /tmp }]
      volumes: [{ name: job, configMap: { name: tranche-job } }, { name: scratch, emptyDir: {} }]
