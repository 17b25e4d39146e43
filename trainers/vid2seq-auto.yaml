# densecue train vid2seq-auto dataset=CARD.yaml
# The baseline for any data set: sali4vid-auto without that paper's two parts, for as many steps.
extends: sali4vid-auto
prepare:
  saliency: {enabled: false}
  retrieval: {enabled: false}
