# densecue train mccl-demo
# A small MCCL on the synthetic demo data.
family: mccl
dataset: demo
prepare:
  frames: 24
  min_word_count: 1
  max_words: 8
  retrieval: {chunks: 8, k: 10}
  concepts: {count: 20}
model:
  width: 64
  levels: 2
  heads: 4
  encoder_layers: 1
  feedforward: 128
  dropout: 0
  queries: 6
  max_events: 4
  descriptor_width: 64
  descriptor_dropout: 0
train:
  epochs: 12
  batch_size: 16
  lr: 3e-3
  warmup: 0.05
  clip_norm: 10
validation:
  protocol: activitynet
  objective: cider
  metrics: [bleu4, cider, precision, recall, f1]
