# densecue train sali4vid-charades dataset.root=FOLDER
# Both stages, on t5-small. Stage 2 is one epoch, so its rates are ten times the paper's.
extends: sali4vid-charades-stage1
init_from: sali4vid-charades-stage1
prepare:
  saliency: {enabled: true, alpha: 10.0}
  retrieval: {enabled: true, beta: 1.0, k: 10}
model:
  retrieval_lr: 1e-3
  decoding: {beams: 4}
train: {epochs: 1, lr: 1e-5}
