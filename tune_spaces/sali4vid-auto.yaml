# densecue tune sali4vid-auto dataset=CARD.yaml
# The first trial is the recipe. All trials share one first stage.
recipe: sali4vid-auto
trials: 8
random_trials: 4
pruning: {enabled: false}  # The decoding is fitted in the last epoch.
fewest_videos: 5
refit: {}
parameters:
  prepare.saliency.alpha: {low: 2, high: 200, log: true}
  prepare.retrieval.beta: {low: 0, high: 3}
  prepare.retrieval.k: {choices: [3, 5, 10, 20, 30]}
  loss.denoising_weight: {choices: [0, 0.5]}
  loss.label_smoothing: {low: 0, high: 0.2}
  model.retrieval_lr: {low: 1e-4, high: 3e-3, log: true}
  model.grounding.lr: {low: 1e-4, high: 3e-3, log: true}
  train.lr: {low: 2e-5, high: 1e-3, log: true}
