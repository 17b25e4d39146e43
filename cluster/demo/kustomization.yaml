# The demo search on the head alone, so that it needs neither a GPU nor storage that nodes share.
# Apply storage/ and make the secrets first: see docs/cluster.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: densecue-demo
resources:
  - ../base
images:
  - {name: densecue-cpu, newName: densecue-cpu, newTag: 0.2.0}
  - {name: densecue-mlflow, newName: densecue-mlflow, newTag: 0.2.0}
patches:
  - target: {kind: RayCluster}
    patch: |
      - {op: remove, path: /spec/workerGroupSpecs}
      - {op: remove, path: /spec/enableInTreeAutoscaling}
      - {op: remove, path: /spec/autoscalerOptions}
      - {op: replace, path: /spec/headGroupSpec/rayStartParams/num-cpus, value: "2"}
      - op: replace
        path: /spec/headGroupSpec/template/spec/containers/0/resources
        value:
          requests: {cpu: "2", memory: 10Gi}
          limits: {cpu: "2", memory: 10Gi}
