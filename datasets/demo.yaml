# densecue prepare demo
name: demo
source: Synthetic. Generated from a seed under the output folder; nothing is downloaded.
synthetic: true
generator: {seed: 0, train_videos: 480, val_videos: 61}
splits:
  train: train.json
  val: val.json
speech: speech.json
features: {path: features, encoder: synthetic, width: 64, fps: 1, normalized: true}
text_encoder: {kind: word_vectors, word_vectors: words.json}
