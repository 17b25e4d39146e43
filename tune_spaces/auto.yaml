# densecue tune auto dataset=CARD.yaml
# All three families under one budget. Each gets a first trial, and the rest go where the scores are.
spaces: [framewise-auto, mccl-auto, sali4vid-auto]
settings: {resources.cpus_per_worker: 1}
trials: 12
hours: 0.4
reruns: {trials: 1, seeds: 3}
