# densecue train pdvc-auto dataset=CARD.yaml
# The baseline for any data set: PDVC with its own loss and decoding, at mccl-auto's sizes.
extends: mccl-auto
prepare:
  pooling: nearest
  retrieval: {enabled: false}
  concepts: {enabled: false}
model: {decoder_layers: 2, two_stage: false, span_features: false}
loss: {matching: location, giou_weight: 4, caption_weight: 2, counter: softened}
train: {lr: 2e-3}
decoding: {fit: false, span_prior: 0.0, precision_weight: 0.0, caption_prior: 0.0}
