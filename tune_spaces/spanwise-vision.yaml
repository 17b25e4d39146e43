# densecue tune spanwise-vision dataset=CARD.yaml
# The first trial is the recipe. All trials share one localiser, and the same frames.
recipe: spanwise-vision
trials: 4
random_trials: 3
pruning: {enabled: false}  # The decoding is fitted in the last epoch.
reruns: {trials: 1, seeds: 0}
fewest_videos: 5
refit: {}
parameters:
  writer.k: {choices: [0, 2]}
  writer.lora_rank: {choices: [8, 16, 32]}
  train.lr: {low: 1e-4, high: 1e-3, log: true}
