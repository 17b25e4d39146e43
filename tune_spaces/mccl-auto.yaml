# densecue tune mccl-auto dataset=CARD.yaml
# The first trial is the recipe.
recipe: mccl-auto
trials: 12
random_trials: 4
pruning: {enabled: false}  # The decoding is fitted in the last epoch.
fewest_videos: 5
refit: {}
parameters:
  prepare.retrieval.k: {choices: [3, 5, 10]}
  model.feature_dropout: {low: 0.1, high: 0.5}
  model.caption_queries: {choices: [false, true]}
  loss.overlap_weight: {choices: [0, 0.5]}
  loss.counter: {choices: [plain, softened]}
  loss.location_giou_weight: {low: 1, high: 8, log: true}
  loss.caption_weight: {low: 0.5, high: 4, log: true}
  loss.mil_weight: {low: 1e-2, high: 1, log: true}
  train.lr: {low: 1e-3, high: 8e-3, log: true}
