# The data, --output and downloaded text models, at /shared on every Ray node.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: shared
spec:
  accessModes: [ReadWriteMany]
  resources:
    requests: {storage: 200Gi}
---
# The registered models. The database's volume is made by its StatefulSet, which leaves it behind.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: mlflow-artifacts
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests: {storage: 50Gi}
