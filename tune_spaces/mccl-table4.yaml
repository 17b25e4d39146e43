# densecue tune mccl-table4 dataset.root=FOLDER
# Table 4: N_K, N_C and N_S, one at a time. The three rows with the paper's values share their runs.
recipe: mccl-activitynet
reruns: {seeds: 2}
settings: {prepare.retrieval.enabled: true, prepare.concepts.enabled: true, loss.matching: cyclic}
baseline: N_K = 10
rows:
  N_K = 5: {prepare.retrieval.k: 5}
  N_K = 10: {prepare.retrieval.k: 10}
  N_K = 15: {prepare.retrieval.k: 15}
  N_K = 20: {prepare.retrieval.k: 20}
  N_K = 30: {prepare.retrieval.k: 30}
  N_K = 50: {prepare.retrieval.k: 50}
  N_C = 300: {prepare.concepts.count: 300}
  N_C = 400: {prepare.concepts.count: 400}
  N_C = 500: {prepare.concepts.count: 500}
  N_C = 600: {prepare.concepts.count: 600}
  N_C = 700: {prepare.concepts.count: 700}
  N_C = 800: {prepare.concepts.count: 800}
  N_S = 0: {loss.triplet_samples: 0}
  N_S = 5: {loss.triplet_samples: 5}
  N_S = 10: {loss.triplet_samples: 10}
  N_S = 15: {loss.triplet_samples: 15}
  N_S = 20: {loss.triplet_samples: 20}
  N_S = 30: {loss.triplet_samples: 30}
