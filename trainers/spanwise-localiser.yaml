# densecue train spanwise-localiser dataset=CARD.yaml
# The first stage of spanwise-auto, which fits the decoding itself.
extends: framewise-auto
family: spanwise
prepare: {writer: auto}
writer: {enabled: false}
decoding: {fit: false}
validation: {every: 100}
