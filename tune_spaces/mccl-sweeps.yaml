# densecue tune mccl-sweeps dataset=CARD.yaml
# N_C and N_S, one at a time, for a vocabulary too small for the values of mccl-table4.
recipe: mccl-auto
reruns: {seeds: 2}
settings: {prepare.retrieval.enabled: true, prepare.concepts.enabled: true, loss.matching: cyclic}
rows:
  The recipe: {}
  N_C = 15: {prepare.concepts.count: 15}
  N_C = 600: {prepare.concepts.count: 600}
  N_S = 0: {loss.triplet_samples: 0}
  N_S = 30: {loss.triplet_samples: 30}
