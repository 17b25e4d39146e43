# densecue train mccl-activitynet dataset.root=FOLDER
# The paper's settings for ActivityNet Captions, with PDVC's where it is silent, and one more loss term.
family: mccl
dataset: activitynet
prepare:
  frames: 100
  min_word_count: 4
  retrieval: {chunks: 20, k: 10}
  concepts: {count: 500}
model:
  queries: 10
  max_events: 10
loss:
  matching: cyclic
  giou_weight: 4
  # The paper prints 0, with which the spans that inference returns are hardly trained, and with
  # 100 queries not at all. mccl-table3 and mccl-table5 have that loss as a row.
  location_giou_weight: 4
  caption_weight: 1
  semantic_weight: 0.5
  triplet_weight: 1
  mil_weight: 1
  triplet_samples: 10
  triplet_margin: 0.5
train:
  epochs: 30
  # PDVC trains at 5e-5 with batch 1. This is that rate times the square root of the batch size.
  batch_size: 16
  lr: 2e-4
  weight_decay: 1e-4
  clip_norm: 100
  schedule: halving
  halve_after: 8
  halve_every: 3
validation:
  protocol: activitynet
  objective: cider
