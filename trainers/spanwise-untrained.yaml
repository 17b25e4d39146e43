# densecue train spanwise-untrained dataset=CARD.yaml
# The labels teach only where events lie. A vision-language model describes them as it was published.
extends: spanwise-localiser
prepare: {writer: HuggingFaceTB/SmolVLM2-500M-Video-Instruct}
writer: {enabled: true, trained: false, k: 0}
decoding: {fit: true}
resources: {cpus_per_worker: null}
