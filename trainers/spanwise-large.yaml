# densecue train spanwise-large dataset=CARD.yaml
# spanwise-auto for a GPU and English captions: a writer three times as large, and more of everything.
extends: spanwise-auto
prepare: {writer: google/flan-t5-base}
model: {members: 4}
writer: {frozen_share: 0, dropout: true, speech_words: 192, k: 4}
train: {epochs: 5, lr: 3e-4}
