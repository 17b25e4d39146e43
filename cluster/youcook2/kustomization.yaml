# MCCL's search on YouCook2: four trials at a time, each on two GPU workers.
# The data must be in /shared/youcook2 before the job starts: see docs/cluster.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: densecue-youcook2
resources:
  - ../base
images:
  - {name: densecue-cpu, newName: densecue-cpu, newTag: 0.2.0}
  - {name: densecue-gpu, newName: densecue-gpu, newTag: 0.2.0}
  - {name: densecue-mlflow, newName: densecue-mlflow, newTag: 0.2.0}
patches:
  - target: {kind: RayJob}
    patch: |
      - op: replace
        path: /spec/entrypoint
        value: >-
          python -m platform.tune mccl-youcook2
          dataset.root=/shared/youcook2
          resources.autoscaled_workers=8
          resources.workers=2
          resources.gpus_per_worker=1
          resources.cpus_per_worker=6
          resources.start_timeout=1800
          --output /shared/runs
