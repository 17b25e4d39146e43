# densecue train spanwise-demo
# A tiny writer with random weights, on the synthetic demo data. It downloads nothing.
extends: framewise-demo
family: spanwise
writer: {localiser_lr: 5e-3, speech_words: 6, k: 1, beams: 2, pick_weight: 0.5}
