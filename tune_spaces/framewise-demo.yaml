# densecue tune framewise-demo
# A short search on the synthetic demo data.
recipe: framewise-demo
trials: 3
random_trials: 2
reruns: {seeds: 0}
parameters:
  loss.boundary_weight: {low: 0.5, high: 4, log: true}
  train.lr: {low: 1e-3, high: 1e-2, log: true}
