apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: search
  # Lets `kubectl apply --selector` hold the job back, or start it alone.
  labels: {app.kubernetes.io/component: search}
spec:
  clusterSelector: {ray.io/cluster: densecue}
  entrypoint: python -m platform.tune --output /shared/runs
  # The operator gives the container its command and the token. Its own template lacks the
  # security settings that the namespace demands.
  submitterPodTemplate:
    spec:
      restartPolicy: Never
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 1000
        runAsGroup: 1000
        seccompProfile: {type: RuntimeDefault}
      initContainers:
        - name: wait-for-mlflow
          image: densecue-cpu
          command:
            - bash
            - -c
            - until wget -nv -t 1 -T 5 -O /dev/null "$MLFLOW_TRACKING_URI/health"; do sleep 5; done
          envFrom:
            - configMapRef: {name: ray-environment}
          resources:
            requests: {cpu: 100m, memory: 64Mi}
            limits: {memory: 64Mi}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
      containers:
        - name: submitter
          image: densecue-cpu
          resources:
            requests: {cpu: 100m, memory: 256Mi}
            limits: {memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
