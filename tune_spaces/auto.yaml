# densecue tune auto dataset=CARD.yaml
# All four families under one budget. Each gets a first trial, and the rest go where the scores are.
# The time that reruns would take goes to the winner, which is trained again on all the videos.
spaces: [framewise-auto, spanwise-auto, mccl-auto, sali4vid-auto]
settings: {resources.cpus_per_worker: 1}
trials: 10
hours: 0.3
fewest_videos: 5
reruns: {trials: 1, seeds: 0}
