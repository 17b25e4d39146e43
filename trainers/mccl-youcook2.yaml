# densecue train mccl-youcook2 dataset.root=FOLDER
# The paper's settings for YouCook2, with PDVC's where it is silent, and one more loss term.
extends: mccl-activitynet
dataset: youcook2
prepare:
  frames: 200
  min_word_count: 2
  concepts: {count: 600}
model:
  queries: 100
  max_events: 20
train:
  # With only 1,333 videos, a larger batch would leave few steps before the rate halves.
  batch_size: 4
  lr: 1e-4
validation:
  # 100 queries a video: a larger batch would outgrow a CPU's cache.
  batch_size: 8
