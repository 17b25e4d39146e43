# densecue prepare vitt dataset.root=FOLDER
name: vitt
source: |
  ViTT (Huang et al. 2020): https://github.com/google-research-datasets/Video-Timeline-Tags-ViTT
  The folder needs Vid2Seq's release of it, which https://github.com/antoyang/VidChapters links to:
  train.json, dev.json and test.json in the ActivityNet layout, and one .pth file of OpenAI CLIP ViT-L/14
  features at 1 frame a second.
  Transcripts are optional: dataset.speech=FILE, a JSON of {id: {start, end, text}}.
root: data/vitt
splits:
  train: train.json
  val: dev.json
  test: test.json
features: {path: clipvitl14.pth, encoder: ViT-L-14-quickgelu/openai, width: 768, fps: 1}
text_encoder: {kind: open_clip, clip_model: ViT-L-14-quickgelu, clip_weights: openai}
