# densecue train sali4vid-demo-stage1
# A tiny Vid2Seq with randomly initialised weights, on the synthetic demo data. It downloads nothing.
family: sali4vid
dataset: demo
prepare:
  frames: 20
  text:
    t5: null
    scratch: {layers: 2, heads: 4, width: 64, mlp_width: 128}
    time_bins: 20
  saliency: {enabled: false}
  retrieval: {enabled: false}
model:
  temporal: {layers: 1, heads: 4, width: 64, mlp_width: 128}
  dropout: 0.0
  position_deviation: 0.1
  time_smoothing: 0.05
  decoding: {max_tokens: 32}
train: {epochs: 16, batch_size: 16, lr: 4e-3, warmup: 0.1}
validation:
  protocol: activitynet
  objective: cider
  metrics: [bleu4, cider, precision, recall, f1]
  batch_size: 64
