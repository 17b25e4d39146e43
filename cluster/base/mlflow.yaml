apiVersion: v1
kind: Service
metadata:
  name: mlflow
spec:
  type: ClusterIP
  selector: {app.kubernetes.io/component: mlflow}
  ports:
    - {name: http, port: 5000}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: mlflow-artifacts
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests: {storage: 50Gi}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: mlflow
spec:
  replicas: 1
  # The volume attaches to one node at a time.
  strategy: {type: Recreate}
  selector:
    matchLabels: {app.kubernetes.io/component: mlflow}
  template:
    metadata:
      labels: {app.kubernetes.io/component: mlflow}
    spec:
      automountServiceAccountToken: false
      # Kubernetes would set MLFLOW_PORT to a URL, and MLflow reads that variable as a number.
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 1000
        runAsGroup: 1000
        fsGroup: 1000
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: mlflow
          image: densecue-mlflow
          command: [mlflow, server]
          args:
            - --host=0.0.0.0
            - --port=5000
            - --workers=2
            - --backend-store-uri=postgresql+psycopg2://mlflow@postgres:5432/mlflow
            - --serve-artifacts
            - --artifacts-destination=/artifacts
            # The Host header includes the port. The last two are for kubectl port-forward.
            - --allowed-hosts=mlflow:5000,localhost:5000,127.0.0.1:5000
          env:
            # The driver reads this itself, so the password is in no URI and no command line.
            - name: PGPASSWORD
              valueFrom:
                secretKeyRef: {name: postgres, key: password}
            - {name: MLFLOW_DISABLE_TELEMETRY, value: "true"}
            - {name: MLFLOW_MODEL_CATALOG_URI, value: ""}
            - {name: MLFLOW_SERVER_ENABLE_JOB_EXECUTION, value: "false"}
          ports:
            - {name: http, containerPort: 5000}
          # /health is exempt from the host check, which would refuse the pod's address.
          readinessProbe:
            httpGet: {path: /health, port: http}
            timeoutSeconds: 5
          resources:
            requests: {cpu: 250m, memory: 1Gi}
            limits: {memory: 3Gi}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: artifacts, mountPath: /artifacts}
      volumes:
        - name: artifacts
          persistentVolumeClaim: {claimName: mlflow-artifacts}
