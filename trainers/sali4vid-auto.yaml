# densecue train sali4vid-auto dataset=CARD.yaml
# Sali4Vid on t5-small, in one stage, for any data set. docs/auto.md has the rule for each auto, and
# docs/sali4vid.md the reason for each change from the paper.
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
  grounding: {enabled: true}
  decoding: {beams: 1, max_tokens: auto}
loss: {label_smoothing: 0.0, denoising_weight: 0.0}
train: {epochs: auto, batch_size: auto, lr: 7e-4, warmup: 0.1}
decoding: {fit: true, span_prior: auto, precision_weight: auto, caption_prior: auto}
validation:
  tuning_share: 0.15
  protocol: activitynet
  objective: cider + f1
  metrics: [bleu4, cider, precision, recall, f1]
