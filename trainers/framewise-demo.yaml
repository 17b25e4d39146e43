# densecue train framewise-demo
# A small framewise model on the synthetic demo data.
family: framewise
dataset: demo
prepare: {seconds_per_frame: 1, min_frames: 16, max_frames: 48}
model: {width: 48, layers: 3, dropout: 0, feature_dropout: 0}
loss: {anchors: 4}
train: {epochs: 4, batch_size: 16, lr: 5e-3, warmup: 0.05, clip_norm: 5}
validation:
  protocol: activitynet
  objective: cider
  metrics: [bleu4, cider, precision, recall, f1]
