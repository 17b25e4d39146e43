apiVersion: v1
kind: ConfigMap
metadata:
  name: ray-environment
data:
  MLFLOW_TRACKING_URI: http://mlflow:5000
  MLFLOW_TRACKING_USERNAME: admin
  MLFLOW_DISABLE_TELEMETRY: "true"
  RAY_USAGE_STATS_ENABLED: "0"
  # With few CPUs, Ray would end the process that reads the examples after each epoch.
  RAY_idle_worker_killing_time_threshold_ms: "600000"
  HF_HOME: /shared/huggingface
---
apiVersion: ray.io/v1
kind: RayCluster
metadata:
  name: densecue
spec:
  rayVersion: 2.61.0
  # The operator makes a random token, and keeps it in a Secret with the cluster's name.
  authOptions: {mode: token}
  enableInTreeAutoscaling: true
  autoscalerOptions:
    version: v2
    # Long enough to keep a worker from one trial to the next.
    idleTimeoutSeconds: 600
    securityContext:
      allowPrivilegeEscalation: false
      capabilities: {drop: [ALL]}
  headGroupSpec:
    serviceType: ClusterIP
    # The driver and the trials' actors run here and ask Ray for no CPU. Training stays away.
    rayStartParams: {num-cpus: "0"}
    template:
      metadata:
        annotations: {cluster-autoscaler.kubernetes.io/safe-to-evict: "false"}
      spec:
        enableServiceLinks: false
        securityContext:
          runAsNonRoot: true
          runAsUser: 1000
          runAsGroup: 1000
          fsGroup: 1000
          fsGroupChangePolicy: OnRootMismatch
          seccompProfile: {type: RuntimeDefault}
        containers:
          - name: ray-head
            image: densecue-cpu
            # A job starts in the head's directory, and `python -m platform.tune` needs the source.
            workingDir: /opt/densecue
            env:
              - name: MLFLOW_TRACKING_PASSWORD
                valueFrom:
                  secretKeyRef: {name: mlflow, key: password}
            envFrom:
              - configMapRef: {name: ray-environment}
              - secretRef: {name: s3, optional: true}
            resources:
              requests: {cpu: "4", memory: 24Gi}
              limits: {cpu: "4", memory: 24Gi}
            securityContext:
              allowPrivilegeEscalation: false
              capabilities: {drop: [ALL]}
            volumeMounts:
              - {name: shared, mountPath: /shared}
        volumes:
          - name: shared
            persistentVolumeClaim: {claimName: shared}
  workerGroupSpecs:
    - groupName: gpu
      minReplicas: 0
      maxReplicas: 8 # A job repeats this as resources.autoscaled_workers.
      rayStartParams: {}
      template:
        metadata:
          # A lost worker fails its trial.
          annotations: {cluster-autoscaler.kubernetes.io/safe-to-evict: "false"}
        spec:
          automountServiceAccountToken: false
          enableServiceLinks: false
          securityContext:
            runAsNonRoot: true
            runAsUser: 1000
            runAsGroup: 1000
            fsGroup: 1000
            fsGroupChangePolicy: OnRootMismatch
            seccompProfile: {type: RuntimeDefault}
          tolerations:
            - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
          containers:
            - name: ray-worker
              image: densecue-gpu
              workingDir: /opt/densecue
              env:
                - name: MLFLOW_TRACKING_PASSWORD
                  valueFrom:
                    secretKeyRef: {name: mlflow, key: password}
              envFrom:
                - configMapRef: {name: ray-environment}
                - secretRef: {name: s3, optional: true}
              # Ray takes its counts of CPUs and GPUs from these.
              resources:
                requests: {cpu: "6", memory: 24Gi, nvidia.com/gpu: "1"}
                limits: {cpu: "6", memory: 24Gi, nvidia.com/gpu: "1"}
              securityContext:
                allowPrivilegeEscalation: false
                capabilities: {drop: [ALL]}
              volumeMounts:
                - {name: shared, mountPath: /shared}
          volumes:
            - name: shared
              persistentVolumeClaim: {claimName: shared}
