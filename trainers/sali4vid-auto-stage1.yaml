# densecue train sali4vid-auto-stage1 dataset=CARD.yaml
# Vid2Seq on t5-small with our grounding: the first stage of sali4vid-auto and vid2seq-auto.
# docs/auto.md has the rule for each auto, and docs/sali4vid.md the reason for each change.
family: sali4vid
dataset: own
prepare:
  frames: auto
  pooling: mean
  centre_features: true
  text: {t5: google-t5/t5-small, vocabulary: training, time_bins: auto}
  max_target_tokens: auto
  max_speech_tokens: auto
  saliency: {enabled: false}
  retrieval: {enabled: false}
model:
  temporal: {layers: 1, heads: 4, width: auto, mlp_width: auto}
  dropout: 0.0
  video_gain: 0.2
  time_smoothing: 0.05
  freeze_speech_encoder: true
  grounding: {enabled: true, lr: auto}
  decoding: {beams: 1, max_tokens: auto}
loss: {label_smoothing: 0.0, denoising_weight: 0.0}
train: {epochs: auto, batch_size: auto, lr: auto, warmup: 0.1}
validation:
  tuning_share: 0.15
  every: 100
  protocol: activitynet
  objective: cider + f1
  metrics: [bleu4, cider, precision, recall, f1, corpus_cider, matched_f1]
