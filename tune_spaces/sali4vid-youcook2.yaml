# densecue tune sali4vid-youcook2 dataset.root=FOLDER dataset.speech=FILE
# Every setting here acts on stage 2 alone, so stage 1 is trained once for all trials.
recipe: sali4vid-youcook2
trials: 24
# Stage 2 starts from a trained model, so its first epoch already tells trials apart.
pruning: {grace_epochs: 1}
parameters:
  prepare.saliency.alpha: {low: 2.0, high: 100.0, log: true}
  prepare.retrieval.beta: {low: 0.0, high: 3.0}
  prepare.retrieval.k: {choices: [5, 10, 20, 30]}
  loss.denoising_weight: {low: 0.0, high: 2.0}
  loss.label_smoothing: {low: 0.0, high: 0.2}
  train.lr: {low: 3e-7, high: 1e-4, log: true}
  model.retrieval_lr: {low: 1e-6, high: 1e-3, log: true}
