# densecue tune mccl-table3 dataset.root=FOLDER
# Table 3: the three matchings.
recipe: mccl-activitynet
reruns: {seeds: 2}
rows:
  Semantic: {loss.matching: semantic}
  Location: {loss.matching: location}
  Cyclic: {loss.matching: cyclic}
  Cyclic, as printed: {loss.matching: cyclic, loss.location_giou_weight: 0}
