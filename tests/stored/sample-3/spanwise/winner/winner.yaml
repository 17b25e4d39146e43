# densecue train /data/runs/spanwise/winner/winner.yaml --output /data/runs
# The winner of spanwise.
family: spanwise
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
  seconds_per_frame: 1.0
  min_frames: 16
  max_frames: 48
  max_vocabulary: 4000
  max_captions: 20000
  speech: true
  speech_encoder: null
  writer: null
  picture_side: 512
model:
  width: 16
  layers: 1
  members: 1
  dropout: 0.0
  position: true
  likeness: false
  length_weight: 0.0
  feature_dropout: 0.0
loss:
  caption_weight: 1.0
  boundary_weight: 1.0
  density_weight: 1.0
  inside_weight: 1.0
  anchors: 4
  boundary_blur: 0.05
  rivals: 2048
train:
  epochs: 2
  stop_after: 2
  patience: null
  log_every: 10
  save_minutes: 10.0
  batch_size: 16
  accumulation: 1
  lr: 0.005
  weight_decay: 0.0
  optimizer: adam
  clip_norm: 5.0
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
  calibration:
  - 0.17
  - 0.99
  drop_unfamiliar: true
  drop_repeats: true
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
  repeat_penalty: 0.5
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
  cpus_per_worker: null
  gpus_per_worker: null
  autoscaled_workers: null
  start_timeout: 900.0
  restarts: 3
init_from: null
allow: []
writer:
  enabled: true
  trained: true
  lora_rank: null
  frozen_share: 0.0
  bf16: false
  checkpointing: false
  frames: 4
  dropout: false
  localiser_lr: 0.005
  speech_words: 6
  words_before: 20
  words_after: 10
  feature_tokens: 3
  k: 1
  retrieval_dropout: 0.3
  jitter: 0.1
  beams: 2
  pick_weight: 0.5
  true_segments: false
