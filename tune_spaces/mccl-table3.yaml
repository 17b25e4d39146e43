# densecue tune mccl-table3 dataset.root=FOLDER
# Table 3: the three matchings.
recipe: mccl-activitynet
reruns: {seeds: 2}
settings: {prepare.retrieval.enabled: true, prepare.concepts.enabled: true, loss.giou_weight: 4}
baseline: Location
rows:
  Semantic: {loss.matching: semantic, loss.location_giou_weight: 4}
  Location: {loss.matching: location}
  Cyclic: {loss.matching: cyclic, loss.location_giou_weight: 4}
  Cyclic, as printed: {loss.matching: cyclic, loss.location_giou_weight: 0}
