# densecue train /data/runs/sali4vid/winner/winner.yaml --output /data/runs
# The winner of sali4vid.
family: sali4vid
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
  frames: 20
  pooling: sample
  centre_features: false
  text:
    t5: null
    scratch:
      layers: 1
      heads: 1
      width: 16
      mlp_width: 8
    vocabulary: full
    time_bins: 20
  max_target_tokens: 256
  max_speech_tokens: 1000
  saliency:
    enabled: true
    shape: sigmoid
    alpha: 10.0
    gaussian_width: 0.5
    skew: centre
    seed: 0
  retrieval:
    enabled: true
    segmentation: adaptive
    beta: 1.0
    threshold: 0.15
    window: 10
    running_mean: true
    pooling: mean
    k: 10
    store:
      captions: null
      embeddings: null
      fraction: 1.0
      seed: 0
      exclude_own_captions: true
model:
  temporal:
    layers: 1
    heads: 1
    width: 16
    mlp_width: 8
  mask_padding: true
  dropout: 0.0
  position_deviation: 0.1
  video_gain: 1.0
  time_smoothing: 0.05
  freeze_speech_encoder: false
  retrieval_lr: 0.0001
  decoding:
    beams: 4
    length_penalty: 1.0
    max_tokens: 32
    min_events: 1
    allow_overlap: true
  video_scale: 1.0
  learned_saliency: false
  grounding:
    enabled: false
    width: 128
    layers: 4
    dropout: 0.3
    lr: 0.002
loss:
  label_smoothing: 0.1
  denoising_weight: 1.0
  noise_density: 0.25
  mean_noise_span: 5.0
  saliency_weight: 3.0
train:
  epochs: 2
  stop_after: 1
  patience: null
  log_every: 10
  save_minutes: 10.0
  batch_size: 16
  accumulation: 1
  lr: 1.0e-06
  weight_decay: 0.0
  optimizer: adam
  clip_norm: 1.0
  schedule: cosine
  warmup: 0.1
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
  batch_size: 64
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
