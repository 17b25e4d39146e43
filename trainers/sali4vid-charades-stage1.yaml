# densecue train sali4vid-charades-stage1 dataset.root=FOLDER
# Plain Vid2Seq, sized for 900 short videos and a CPU. sali4vid-charades runs it as its first stage.
# docs/sali4vid.md gives the reason for each change from the paper's settings.
family: sali4vid
dataset: charades
# Charades has no speech.
allow: [no_speech]
prepare:
  frames: 16
  centre_features: true
  text: {t5: google-t5/t5-small, vocabulary: training, time_bins: 21}
  saliency: {enabled: false}
  retrieval: {enabled: false}
model:
  temporal: {layers: 1, heads: 8, width: 512, mlp_width: 1024}
  dropout: 0.0
  position_deviation: 0.04
  video_gain: 0.2
  time_smoothing: 0.05
  freeze_speech_encoder: true
  decoding: {beams: 1, max_tokens: 48, min_events: 3, allow_overlap: false}
train: {epochs: 4, batch_size: 8, lr: 1e-3, warmup: 0.1}
validation:
  protocol: activitynet
  objective: cider
  metrics: [bleu4, cider, precision, recall, f1]
