# densecue train mccl-auto dataset=CARD.yaml
# MCCL for any data set. docs/auto.md has the rule for each auto, and docs/mccl.md the reason for
# each change from the paper.
family: mccl
dataset: own
prepare:
  frames: auto
  pooling: mean
  min_word_count: auto
  max_words: auto
  retrieval: {chunks: auto, k: 5}
  concepts: {count: auto}
model:
  width: auto
  feedforward: auto
  descriptor_width: auto
  queries: auto
  max_events: auto
  levels: 3
  heads: 4
  encoder_layers: 1
  decoder_layers: 1
  descriptor_dropout: 0
  feature_dropout: 0.3
  two_stage: true
  span_features: true
loss: {giou_weight: 1, mil_weight: 0.1}
train:
  epochs: auto
  batch_size: auto
  lr: 4e-3
  optimizer: adamw
  weight_decay: 0.05
  warmup: 0.05
  clip_norm: 10
decoding: {fit: true, span_prior: auto, precision_weight: auto, caption_prior: auto}
validation:
  tuning_share: 0.15
  protocol: activitynet
  objective: cider + f1
  metrics: [bleu4, cider, precision, recall, f1, corpus_cider, matched_f1]
