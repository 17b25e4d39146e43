# densecue prepare youcook2 dataset.root=FOLDER
name: youcook2
source: |
  YouCook2 (Zhou, Xu and Corso 2018): http://youcook2.eecs.umich.edu
  The folder needs train.json and val.json in the ActivityNet layout, and OpenAI CLIP ViT-L/14 features at
  1 frame a second. https://github.com/antoyang/VidChapters links to both (Vid2Seq's release); its
  features are one .pth file. For a folder of <id>.npy, set dataset.features.path.
  https://github.com/ttengwang/PDVC has the annotations too. The publisher's own file works as
  dataset.splits.train=youcookii_annotations_trainval.json#training, and #validation for val.
  HiCM²'s README links the features too, and the checkpoint vid2seq_htmchapters.pth (Geppa/HiCM2 on
  Hugging Face). We could not open those links, so their files are untried.
  Sali4Vid's recipe needs the released transcripts: dataset.speech=youcook2_asr_align_proc.pkl.
root: data/youcook2
splits:
  train: train.json
  val: val.json
features: {path: clipvitl14.pth, encoder: ViT-L-14-quickgelu/openai, width: 768, fps: 1}
text_encoder: {kind: open_clip, clip_model: ViT-L-14-quickgelu, clip_weights: openai}
