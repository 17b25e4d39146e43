# densecue tune mccl-demo
# A short search on the synthetic demo data.
recipe: mccl-demo
trials: 4
random_trials: 2
pruning: {grace_epochs: 4, factor: 2}
reruns: {seeds: 0}
settings:
  train.epochs: 8
  resources.cpus_per_worker: 1
parameters:
  prepare.retrieval.k: {choices: [5, 10, 20]}
  prepare.concepts.count: {choices: [10, 20]}
  loss.triplet_samples: {choices: [0, 5, 10]}
  loss.mil_weight: {low: 1e-3, high: 2, log: true}
  train.lr: {low: 1e-3, high: 6e-3, log: true}
