# densecue train /data/runs/mccl/winner/winner.yaml --output /data/runs
# The winner of mccl.
family: mccl
dataset:
  name: demo
  synthetic: true
  splits:
    train:
    - train.json
    val:
    - val.json
  holdout: null
  videos: null
  features:
    path: features
    encoder: synthetic
    width: 64
    fps: 1.0
    normalized: true
  speech: speech.json
  text_encoder:
    kind: word_vectors
    clip_model: ViT-L-14-quickgelu
    clip_weights: openai
    sentence_model: sentence-transformers/all-MiniLM-L6-v2
    ridge_penalty: 1.0
    word_vectors: words.json
  missing_features: error
  max_videos: null
  generator:
    seed: 0
    train_videos: 14
    val_videos: 2
prepare:
  frames: 24
  min_word_count: 1
  max_words: 8
  retrieval:
    enabled: true
    chunks: 8
    k: 10
    store:
      captions: null
      embeddings: null
      fraction: 1.0
      seed: 0
      exclude_own_captions: true
  concepts:
    enabled: true
    count: 20
model:
  fusion: residual
  add_concepts_to_frames: true
  true_segments: false
  width: 64
  levels: 1
  heads: 1
  points: 4
  encoder_layers: 0
  decoder_layers: 1
  feedforward: 4
  dropout: 0.0
  queries: 6
  max_events: 4
  min_events: 1
  descriptor_width: 4
  descriptor_dropout: 0.0
loss:
  matching: cyclic
  giou_weight: 4.0
  caption_weight: 1.0
  semantic_weight: 0.5
  triplet_weight: 1.0
  mil_weight: 1.0
  focal_weight: 2.0
  count_weight: 0.5
  location_giou_weight: 0.0
  triplet_samples: 10
  triplet_margin: 0.5
train:
  epochs: 2
  stop_after: 1
  batch_size: 16
  accumulation: 1
  lr: 0.003
  weight_decay: 0.0
  optimizer: adam
  clip_norm: 10.0
  schedule: cosine
  warmup: 0.05
  halve_after: 8
  halve_every: 3
  precision: auto
  compile: false
  group_by_length: true
  seed: 0
validation:
  split: val
  tuning_share: 0.0
  protocol: activitynet
  objective: cider
  metrics:
  - bleu4
  - cider
  - precision
  - recall
  - f1
  batch_size: 32
resources:
  workers: 1
  cpus_per_worker: 1.0
  gpus_per_worker: null
  autoscaled_workers: null
  start_timeout: 900.0
  restarts: 3
init_from: null
