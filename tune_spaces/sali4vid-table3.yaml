# densecue tune sali4vid-table3 dataset.root=FOLDER dataset.speech=FILE
# Table 3: the shape of the weights, without retrieval; then the pooling, with both parts.
recipe: sali4vid-youcook2
reruns: {seeds: 2}
settings: {prepare.saliency.enabled: true, prepare.retrieval.enabled: true}
rows:
  Baseline: {prepare.saliency.enabled: false, prepare.retrieval.enabled: false}
  Hard binary mask: {prepare.saliency.shape: binary, prepare.retrieval.enabled: false}
  Gaussian weights: {prepare.saliency.shape: gaussian, prepare.retrieval.enabled: false}
  Sigmoid weights: {prepare.saliency.shape: sigmoid, prepare.retrieval.enabled: false}
  Mean pooling: {prepare.retrieval.pooling: mean}
  Max pooling: {prepare.retrieval.pooling: max}
  Key frame: {prepare.retrieval.pooling: key_frame}
