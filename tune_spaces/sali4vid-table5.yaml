# densecue tune sali4vid-table5 dataset.root=FOLDER dataset.speech=FILE
# Table 5: how a video is cut into segments for retrieval, without reweighting.
recipe: sali4vid-youcook2
reruns: {seeds: 2}
settings: {prepare.saliency.enabled: false, prepare.retrieval.enabled: true}
rows:
  Baseline: {prepare.retrieval.enabled: false}
  Fixed windows: {prepare.retrieval.segmentation: windows}
  Fixed threshold:
    prepare.retrieval: {segmentation: fixed_threshold, running_mean: false}
  Fixed threshold, running mean:
    prepare.retrieval: {segmentation: fixed_threshold, running_mean: true}
  Adaptive threshold:
    prepare.retrieval: {segmentation: adaptive, running_mean: false}
  Adaptive threshold, running mean:
    prepare.retrieval: {segmentation: adaptive, running_mean: true}
