# densecue train mccl-charades dataset.root=FOLDER
family: mccl
dataset: charades
prepare:
  frames: 32
  min_word_count: 2
  retrieval: {chunks: 8, k: 10}
  concepts: {count: 500}
model:
  width: 128
  feedforward: 256
  descriptor_width: 256
train:
  epochs: 10
  batch_size: 16
  lr: 1e-3
  warmup: 0.05
  weight_decay: 1e-4
  clip_norm: 100
validation:
  protocol: activitynet
  objective: cider
