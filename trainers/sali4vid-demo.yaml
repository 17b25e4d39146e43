# densecue train sali4vid-demo
# Both stages of a tiny Sali4Vid, on the synthetic demo data. It downloads nothing.
extends: sali4vid-demo-stage1
init_from: sali4vid-demo-stage1
prepare:
  saliency: {enabled: true, alpha: 10.0}
  retrieval: {enabled: true, beta: 1.0, k: 10}
model: {retrieval_lr: 1e-4}
train: {epochs: 3, lr: 1e-5}
