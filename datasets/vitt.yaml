# densecue prepare vitt dataset.root=FOLDER
name: vitt
source: |
  ViTT (Huang et al. 2020): https://github.com/google-research-datasets/Video-Timeline-Tags-ViTT
  The folder needs Vid2Seq's release of it, which https://github.com/antoyang/VidChapters links to:
  train.json, dev.json and test.json in the ActivityNet layout, and one .pth file of OpenAI CLIP ViT-L/14
  features at 1 frame a second.
  HiCM²'s README links the features too, and the checkpoint vid2seq_htmchapters.pth (Geppa/HiCM2 on
  Hugging Face). We could not open those links, so their files are untried.
  Sali4Vid's recipe needs the released transcripts: dataset.speech=subtitles_align_proc.pkl.
root: data/vitt
splits:
  train: train.json
  val: dev.json
  test: test.json
features: {path: clipvitl14.pth, encoder: ViT-L-14-quickgelu/openai, width: 768, fps: 1}
text_encoder: {kind: open_clip, clip_model: ViT-L-14-quickgelu, clip_weights: openai}
