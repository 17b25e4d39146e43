# densecue tune spanwise-auto dataset=CARD.yaml
# The first trial is the recipe. All trials share one localiser.
recipe: spanwise-auto
trials: 6
random_trials: 3
pruning: {enabled: false}  # The decoding is fitted in the last epoch.
reruns: {trials: 1, seeds: 0}
fewest_videos: 5
refit: {}
parameters:
  writer.k: {choices: [0, 1, 2, 4]}
  writer.retrieval_dropout: {low: 0.1, high: 0.6}
  writer.jitter: {low: 0, high: 0.25}
  train.lr: {low: 2e-4, high: 1e-3, log: true}
