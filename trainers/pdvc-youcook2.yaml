# densecue train pdvc-youcook2 dataset.root=FOLDER
# The baseline: mccl-youcook2 without MCCL's three parts, and with PDVC's own loss.
extends: mccl-youcook2
prepare:
  retrieval: {enabled: false}
  concepts: {enabled: false}
loss: {matching: location, caption_weight: 2, counter: softened}
