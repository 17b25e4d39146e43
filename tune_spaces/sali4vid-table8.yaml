# densecue tune sali4vid-table8 dataset.root=FOLDER dataset.speech=FILE
# Table 8: each part alone, and both.
recipe: sali4vid-youcook2
reruns: {seeds: 2}
rows:
  Neither: {prepare.saliency.enabled: false, prepare.retrieval.enabled: false}
  Retrieval: {prepare.saliency.enabled: false, prepare.retrieval.enabled: true}
  Reweighting: {prepare.saliency.enabled: true, prepare.retrieval.enabled: false}
  Both: {prepare.saliency.enabled: true, prepare.retrieval.enabled: true}
