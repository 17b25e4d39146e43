# densecue tune mccl-auto dataset=CARD.yaml
# The first trial is the recipe.
recipe: mccl-auto
trials: 12
random_trials: 4
pruning: {enabled: false}  # The decoding is fitted in the last epoch.
fewest_videos: 5
refit: {}
parameters:
  prepare.retrieval.k: {choices: [3, 5, 10]}                              # N_K
  prepare.concepts.count: {low: 20, high: 500, integer: true, log: true}  # N_C
  loss.triplet_samples: {choices: [0, 5, 10, 20]}                         # N_S
  loss.giou_weight: {low: 0.25, high: 4, log: true}                       # λ1
  loss.caption_weight: {low: 0.5, high: 4, log: true}                     # λ2
  loss.semantic_weight: {low: 0.1, high: 2, log: true}                    # λ3
  loss.triplet_weight: {low: 0.1, high: 2, log: true}                     # λ4
  loss.mil_weight: {low: 1e-2, high: 1, log: true}                        # λ5
  loss.location_giou_weight: {low: 1, high: 8, log: true}
  model.feature_dropout: {low: 0.1, high: 0.5}
  train.lr: {low: 1e-3, high: 8e-3, log: true}
