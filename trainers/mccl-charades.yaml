# densecue train mccl-charades dataset.root=FOLDER
# MCCL sized for 900 half-minute videos and a CPU. N_K, N_C, N_S and λ1 to λ5 are the paper's.
# docs/mccl.md gives the reason for each change.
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
  min_events: 3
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
