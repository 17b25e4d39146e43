# densecue train sali4vid-youcook2-stage1 dataset.root=FOLDER dataset.speech=FILE
# Plain Vid2Seq with the paper's settings. sali4vid-youcook2 runs it as its first stage.
family: sali4vid
dataset: youcook2
prepare:
  frames: 100
  text: {t5: google-t5/t5-base, time_bins: 100}
  max_target_tokens: 256
  max_speech_tokens: 1000
  saliency: {enabled: false}
  retrieval: {enabled: false}
model:
  temporal: {layers: 12, heads: 12, width: 768, mlp_width: 2048}
  dropout: 0.1
  decoding: {beams: 4, max_tokens: 256}
loss: {label_smoothing: 0.1, denoising_weight: 1.0}
train: {epochs: 10, batch_size: 8, lr: 3e-4, schedule: cosine, warmup: 0.1, clip_norm: 1.0}
validation: {protocol: vid2seq, objective: cider, batch_size: 8}
