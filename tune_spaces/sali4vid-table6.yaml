# densecue tune sali4vid-table6 dataset.root=FOLDER dataset.speech=FILE
# Table 6: how many captions are retrieved.
recipe: sali4vid-youcook2
reruns: {seeds: 2}
settings: {prepare.saliency.enabled: true, prepare.retrieval.enabled: true}
baseline: k = 10
rows:
  k = 5: {prepare.retrieval.k: 5}
  k = 10: {prepare.retrieval.k: 10}
  k = 20: {prepare.retrieval.k: 20}
  k = 30: {prepare.retrieval.k: 30}
