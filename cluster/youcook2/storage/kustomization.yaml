# The namespace and its volumes. Deleting these deletes the data, the runs and the models.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: densecue-youcook2
resources:
  - ../../storage
patches:
  # Name a class that offers ReadWriteMany, such as one on NFS or CephFS.
  - target: {kind: PersistentVolumeClaim, name: shared}
    patch: |
      - {op: add, path: /spec/storageClassName, value: shared}
