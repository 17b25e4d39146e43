# densecue train spanwise-vision dataset=CARD.yaml
# spanwise-auto for a card with videos: a vision-language model sees the frames, and learns by LoRA.
# For a larger one on a GPU, add prepare.writer=NAME writer.bf16=true writer.checkpointing=true.
extends: spanwise-auto
prepare: {writer: HuggingFaceTB/SmolVLM2-500M-Video-Instruct}
writer: {lora_rank: 16, k: 0}
train: {lr: 3e-4}
validation: {every: 100}
