# densecue tune sali4vid-auto dataset=CARD.yaml
# The first trial is the recipe.
recipe: sali4vid-auto
trials: 8
random_trials: 4
pruning: {enabled: false}  # The decoding is fitted in the last epoch.
fewest_videos: 5
refit: {}
parameters:
  prepare.saliency.enabled: {choices: [false, true]}
  model.learned_saliency: {choices: [false, true]}
  model.video_scale: {choices: [0, 0.5, 1]}
  model.grounding.dropout: {low: 0.1, high: 0.5}
  model.grounding.lr: {low: 1e-3, high: 6e-3, log: true}
  train.lr: {low: 1e-4, high: 2e-3, log: true}
