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
kind: ConfigMap
metadata:
  name: mlflow-login
data:
  login.ini: |
    [mlflow]
    database_uri = postgresql+psycopg2://mlflow@postgres:5432/mlflow
    admin_username = admin
    default_permission = NO_PERMISSIONS
    # Otherwise every request hashes the password again.
    auth_cache_ttl_seconds = 60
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
            - --app-name=basic-auth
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
            # MLflow takes this password at its first start, and keeps it in the database.
            - name: MLFLOW_AUTH_ADMIN_PASSWORD
              valueFrom:
                secretKeyRef: {name: mlflow, key: password}
            - name: MLFLOW_FLASK_SERVER_SECRET_KEY
              valueFrom:
                secretKeyRef: {name: mlflow, key: session-key}
            - {name: MLFLOW_AUTH_CONFIG_PATH, value: /etc/mlflow/login.ini}
            - {name: MLFLOW_DISABLE_TELEMETRY, value: "true"}
            - {name: MLFLOW_MODEL_CATALOG_URI, value: ""}
            - {name: MLFLOW_SERVER_ENABLE_JOB_EXECUTION, value: "false"}
          ports:
            - {name: http, containerPort: 5000}
          # /health is exempt from the login, and from the check that refuses the pod's address.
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
            - {name: login, mountPath: /etc/mlflow}
      volumes:
        - name: artifacts
          persistentVolumeClaim: {claimName: mlflow-artifacts}
        - name: login
          configMap: {name: mlflow-login}
