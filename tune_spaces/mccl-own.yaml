# densecue tune mccl-own dataset=CARD.yaml
# A short search around the recipe for a small data set of your own.
recipe: mccl-own
trials: 8
random_trials: 4
pruning: {grace_epochs: 15, factor: 2}
parameters:
  prepare.retrieval.k: {choices: [3, 5, 10]}
  loss.triplet_samples: {choices: [0, 5, 10]}
  loss.mil_weight: {low: 1e-2, high: 2, log: true}
  train.lr: {low: 5e-4, high: 4e-3, log: true}
