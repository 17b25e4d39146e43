# densecue train spanwise-auto dataset=CARD.yaml
# The model that writes new sentences, for any data set. docs/auto.md has the rule for each auto.
extends: spanwise-localiser
init_from: spanwise-localiser
writer: {enabled: true, frozen_share: 0.5, pick_weight: auto}
train: {lr: 7e-4, weight_decay: 0.01, clip_norm: 1}
decoding: {fit: true}
resources: {cpus_per_worker: null}
