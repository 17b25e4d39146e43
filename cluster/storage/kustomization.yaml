# What must outlive `kubectl delete -k` of an overlay. Apply an overlay's storage/, not this folder.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - namespace.yaml
  - volumes.yaml
