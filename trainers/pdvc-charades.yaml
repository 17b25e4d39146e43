# densecue train pdvc-charades dataset.root=FOLDER
# The baseline: mccl-charades without MCCL's three parts, and with PDVC's own loss.
extends: mccl-charades
prepare:
  retrieval: {enabled: false}
  concepts: {enabled: false}
loss: {matching: location, caption_weight: 2, counter: softened}
