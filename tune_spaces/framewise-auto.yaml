# densecue tune framewise-auto dataset=CARD.yaml
# The first trial is the recipe.
recipe: framewise-auto
trials: 12
random_trials: 4
pruning: {enabled: false}  # The decoding is fitted in the last epoch.
fewest_videos: 5
refit: {model.members: 4}
parameters:
  model.dropout: {low: 0.05, high: 0.5}
  model.feature_dropout: {low: 0.2, high: 0.7}
  loss.boundary_weight: {low: 0.5, high: 4, log: true}
  train.weight_decay: {low: 0.02, high: 1, log: true}
  train.lr: {low: 1.5e-3, high: 1e-2, log: true}
