# densecue train sali4vid-auto dataset=CARD.yaml
# Sali4Vid for any data set. The second stage adds both of the paper's parts, which act on frames,
# and so are off only for a data set of speech alone.
extends: sali4vid-auto-stage1
init_from: sali4vid-auto-stage1
prepare:
  saliency: {enabled: auto, alpha: 10.0}
  retrieval: {enabled: auto, beta: 1.0, k: 10}
model: {retrieval_lr: 1e-3}
decoding: {fit: true, span_prior: auto, precision_weight: auto, caption_prior: auto}
