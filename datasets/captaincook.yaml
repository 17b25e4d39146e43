# densecue prepare captaincook dataset.root=FOLDER
name: captaincook
source: |
  CaptainCook4D's step annotations, by its authors: https://github.com/CaptainCook4D/annotations
  The folder needs train.json and val.json in the ActivityNet layout, and features/<id>.npy: Perception
  Encoder B/16, one row for 2 seconds. The features behind our figures are those of
  https://github.com/ValeriaMegale/aml-2025-mistake-detection at b94382f. docs/data.md describes our split.
root: data/captaincook
splits:
  train: train.json
  val: val.json
features: {path: features, encoder: perception-encoder-b16, width: 768, fps: 0.5}
