# densecue tune mccl-youcook2 dataset.root=FOLDER
# The first trial is the recipe, and so the paper's setting. The choices are those of its Table 4.
recipe: mccl-youcook2
trials: 40
random_trials: 8
pruning: {grace_epochs: 4, factor: 3}
parameters:
  prepare.retrieval.k: {choices: [5, 10, 15, 20, 30, 50]}         # N_K
  prepare.concepts.count: {choices: [300, 400, 500, 600, 700, 800]}  # N_C
  loss.triplet_samples: {choices: [0, 5, 10, 15, 20, 30]}         # N_S
  loss.giou_weight: {low: 1, high: 8, log: true}                  # λ1
  loss.caption_weight: {low: 0.5, high: 4, log: true}             # λ2
  loss.semantic_weight: {low: 0.1, high: 4, log: true}            # λ3
  loss.triplet_weight: {low: 0.1, high: 4, log: true}             # λ4
  loss.mil_weight: {low: 1e-3, high: 2, log: true}                # λ5
  loss.location_giou_weight: {low: 1, high: 8, log: true}
  loss.counter: {choices: [plain, softened]}
  loss.overlap_weight: {choices: [0, 0.5]}                        # ROS-DVC
  model.caption_queries: {choices: [false, true]}                 # ROS-DVC
  train.lr: {low: 2e-5, high: 5e-4, log: true}
