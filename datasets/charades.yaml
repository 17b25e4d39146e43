# densecue prepare charades dataset.root=FOLDER
name: charades
source: |
  Charades (Sigurdsson et al. 2016; non-commercial terms): https://prior.allenai.org/projects/charades
  Sentences of Charades-STA (Gao et al. 2017): https://github.com/jiyanggao/TALL
  The folder needs train.json and val.json in the ActivityNet layout, and features/<id>.npy:
  OpenAI CLIP ViT-B/32 at 1 frame a second, unit length. The features behind our figures are those of
  https://github.com/some-1-else/video-moment-retrieval at 4949fe6. docs/data.md describes our split.
root: data/charades
splits:
  train: train.json
  val: val.json
features: {path: features, encoder: ViT-B-32-quickgelu/openai, width: 512, fps: 1, normalized: true}
# Our figures use the aligned encoder. kind=open_clip takes the text tower named here.
text_encoder: {kind: aligned, clip_model: ViT-B-32-quickgelu, clip_weights: openai}
