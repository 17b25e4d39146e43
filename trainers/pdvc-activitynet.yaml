# densecue train pdvc-activitynet dataset.root=FOLDER
# The baseline: mccl-activitynet without MCCL's three parts, and with PDVC's own loss.
extends: mccl-activitynet
prepare:
  retrieval: {enabled: false}
  concepts: {enabled: false}
loss: {matching: location, caption_weight: 2, counter: softened}
