# densecue train framewise-auto dataset=CARD.yaml
# The quick model, for any data set. docs/auto.md has the rule for each auto.
family: framewise
dataset: own
prepare: {seconds_per_frame: auto, min_frames: auto, max_frames: auto, speech_encoder: auto}
model:
  width: auto
  layers: auto
  members: auto
  feature_dropout: 0.5
  position: auto
  likeness: auto
  length_weight: auto
loss: {caption_weight: auto, anchors: auto, rivals: auto}
train:
  epochs: auto
  batch_size: auto
  lr: 4e-3
  optimizer: adamw
  weight_decay: 0.2
  warmup: 0.05
  clip_norm: 5
decoding:
  method: consensus
  fit: true
  span_prior: auto
  precision_weight: auto
  short_preference: auto
  caption_prior: auto
  temperature: auto
  context_weight: auto
  repeat_penalty: 0.5
validation:
  tuning_share: 0.15
  protocol: activitynet
  objective: cider + f1
  metrics: [bleu4, cider, precision, recall, f1, corpus_cider, matched_f1]
# A second core hardly speeds up a network of this size.
resources: {cpus_per_worker: 1}
