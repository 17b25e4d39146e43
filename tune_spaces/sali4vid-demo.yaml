# densecue tune sali4vid-demo
# A short search on the synthetic demo data. Stage 1 is trained once for all trials.
recipe: sali4vid-demo
trials: 3
reruns: {seeds: 0}
settings:
  resources.cpus_per_worker: 1
parameters:
  prepare.saliency.alpha: {low: 2.0, high: 100.0, log: true}
  prepare.retrieval.beta: {low: 0.0, high: 1.5}
  prepare.retrieval.k: {choices: [5, 10, 20, 30]}
  loss.denoising_weight: {low: 0.0, high: 2.0}
  train.lr: {low: 3e-7, high: 1e-4, log: true, first: 1e-6}
  model.retrieval_lr: {low: 1e-6, high: 1e-2, log: true}
