# densecue tune sali4vid-charades dataset.root=FOLDER
# Every setting here acts on stage 2 alone, so stage 1 is trained once for all trials.
# Charades has no speech, so loss.denoising_weight would change nothing and is left out.
recipe: sali4vid-charades
trials: 16
random_trials: 6
parameters:
  prepare.saliency.alpha: {low: 2.0, high: 100.0, log: true}
  prepare.retrieval.beta: {low: 0.0, high: 3.0}
  prepare.retrieval.k: {choices: [5, 10, 20, 30]}
  loss.label_smoothing: {low: 0.0, high: 0.2}
  train.lr: {low: 3e-7, high: 1e-4, log: true, first: 1e-6}
  model.retrieval_lr: {low: 1e-5, high: 1e-2, log: true, first: 1e-4}
