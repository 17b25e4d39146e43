# densecue train mccl-own dataset=CARD.yaml
# A small MCCL for some tens to some hundreds of your own videos, on a CPU. It takes features of any
# width. With thousands of videos, start from mccl-activitynet or mccl-youcook2 instead.
family: mccl
dataset: own
prepare:
  frames: 32
  min_word_count: 1
  retrieval: {chunks: 8, k: 5}
  concepts: {count: 100}
model:
  width: 64
  levels: 3
  heads: 4
  encoder_layers: 1
  feedforward: 128
  dropout: 0
  descriptor_width: 128
  descriptor_dropout: 0.1
train:
  epochs: 60
  batch_size: 8
  lr: 2e-3
  warmup: 0.05
  weight_decay: 1e-4
  clip_norm: 10
decoding: {drop_repeats: true}
validation:
  protocol: activitynet
  objective: cider + f1
  metrics: [bleu4, cider, precision, recall, f1]
