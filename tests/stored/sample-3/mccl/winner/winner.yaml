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
  annotation_format:
    columns:
      video: null
      start: null
      end: null
      caption: null
      duration: null
      split: null
    time_unit: null
    frame_rate: null
    encoding: null
  videos: null
  features:
    path: features
    suffix: ''
    encoder: synthetic
    width: 64
    fps: 1.0
    normalized: true
  speech: speech.json
  speech_format:
    columns:
      video: null
      start: null
      end: null
      caption: null
      duration: null
      split: null
    time_unit: null
    frame_rate: null
    encoding: null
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
  allow: []
prepare:
  frames: 24
  pooling: nearest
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
  feature_dropout: 0.0
  two_stage: false
  span_features: false
  caption_queries: false
  decoding:
    beams: 1
    no_repeat_ngram: 0
loss:
  matching: cyclic
  giou_weight: 4.0
  caption_weight: 1.0
  semantic_weight: 0.5
  triplet_weight: 1.0
  mil_weight: 1.0
  focal_weight: 2.0
  count_weight: 0.5
  location_giou_weight: 4.0
  triplet_samples: 10
  triplet_margin: 0.5
  counter: plain
  overlap_weight: 0.0
  overlap_gamma: 0.35
  proposal_weight: 8.0
  contrast_weight: 0.5
train:
  epochs: 2
  stop_after: 1
  patience: null
  log_every: 10
  save_minutes: 10.0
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
decoding:
  method: native
  fit: false
  min_confidence: 0.0
  calibration: null
  drop_unfamiliar: true
  drop_repeats: null
  version: 2
  samples: 8
  span_prior: 0.0
  count_prior: 0.0
  caption_prior: 0.0
  count_scale: 1.0
  min_events: 1
  precision_weight: 0.0
  short_preference: 0.0
  max_overlap: 0.5
  captions: consensus
  temperature: 1.0
  context_weight: 0.0
  repeat_penalty: 0.0
validation:
  split: val
  tuning_share: 0.0
  select_on_report: false
  every: 1
  protocol: activitynet
  objective: cider
  metrics:
  - bleu4
  - cider
  - precision
  - recall
  - f1
  batch_size: 32
  gpu_batch_size: null
  precision: auto
resources:
  workers: 1
  cpus_per_worker: 1.0
  gpus_per_worker: null
  autoscaled_workers: null
  start_timeout: 900.0
  restarts: 3
init_from: null
allow: []
