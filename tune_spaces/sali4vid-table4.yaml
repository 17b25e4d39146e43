# densecue tune sali4vid-table4 dataset.root=FOLDER dataset.speech=FILE
# Table 4: where in an event the weights peak.
recipe: sali4vid-youcook2
reruns: {seeds: 2}
settings: {prepare.saliency.enabled: true, prepare.retrieval.enabled: true}
rows:
  Baseline: {prepare.saliency.enabled: false, prepare.retrieval.enabled: false}
  Start skew: {prepare.saliency.skew: start}
  End skew: {prepare.saliency.skew: end}
  Random skew: {prepare.saliency.skew: random}
  Centre skew: {prepare.saliency.skew: centre}
