# What the overlays share. Apply one of them, not this folder.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - network.yaml
  - postgres.yaml
  - mlflow.yaml
  - raycluster.yaml
  - rayjob.yaml
