# densecue tune mccl-table5 dataset.root=FOLDER
# Table 5: retrieval (V2T), concepts (MCD) and cyclic co-learning (CyC).
recipe: mccl-activitynet
reruns: {seeds: 2}
rows:
  No part:
    prepare.retrieval.enabled: false
    prepare.concepts.enabled: false
    loss.matching: location
  V2T: {prepare.concepts.enabled: false, loss.matching: location}
  MCD: {prepare.retrieval.enabled: false, loss.matching: location}
  CyC: {prepare.retrieval.enabled: false, prepare.concepts.enabled: false}
  V2T and MCD: {loss.matching: location}
  All three: {}
  All three, as printed: {loss.location_giou_weight: 0}
