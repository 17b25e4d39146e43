# The namespace and its volumes. Deleting these deletes the runs and the models.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: densecue-demo
resources:
  - ../../storage
patches:
  - target: {kind: PersistentVolumeClaim, name: shared}
    patch: |
      - {op: replace, path: /spec/accessModes, value: [ReadWriteOnce]}
  - target: {kind: PersistentVolumeClaim}
    patch: |
      - {op: replace, path: /spec/resources/requests/storage, value: 5Gi}
