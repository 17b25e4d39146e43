# densecue tune mccl-table5 dataset.root=FOLDER
# Table 5: retrieval (V2T), concepts (MCD) and cyclic co-learning (CyC). In every row but the last,
# the location matching has a gIoU loss of weight 4.
recipe: mccl-activitynet
reruns: {seeds: 2}
rows:
  No part:
    prepare: {retrieval.enabled: false, concepts.enabled: false}
    loss: {matching: location, giou_weight: 4}
  V2T:
    prepare: {retrieval.enabled: true, concepts.enabled: false}
    loss: {matching: location, giou_weight: 4}
  MCD:
    prepare: {retrieval.enabled: false, concepts.enabled: true}
    loss: {matching: location, giou_weight: 4}
  CyC:
    prepare: {retrieval.enabled: false, concepts.enabled: false}
    loss: {matching: cyclic, location_giou_weight: 4}
  V2T and MCD:
    prepare: {retrieval.enabled: true, concepts.enabled: true}
    loss: {matching: location, giou_weight: 4}
  All three:
    prepare: {retrieval.enabled: true, concepts.enabled: true}
    loss: {matching: cyclic, location_giou_weight: 4}
  All three, as printed:
    prepare: {retrieval.enabled: true, concepts.enabled: true}
    loss: {matching: cyclic, giou_weight: 4, location_giou_weight: 0}
