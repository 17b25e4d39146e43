# densecue prepare activitynet dataset.root=FOLDER
name: activitynet
source: |
  ActivityNet Captions (Krishna et al. 2017): https://cs.stanford.edu/people/ranjaykrishna/densevid/
  The folder needs train.json, val_1.json and val_2.json as published (https://github.com/ttengwang/PDVC
  has them too), and OpenAI CLIP ViT-L/14 features at 1 frame a second: features/<id>.npy, or one .pth
  file named by dataset.features.path. CM²'s README links such features; we could not open that link, so
  they are untried. Or extract them from the videos of http://activity-net.org.
  Some videos are no longer online; dataset.missing_features=skip goes on without them.
root: data/activitynet
splits:
  train: train.json
  val: [val_1.json, val_2.json]
features: {path: features, encoder: ViT-L-14-quickgelu/openai, width: 768, fps: 1}
text_encoder: {kind: open_clip, clip_model: ViT-L-14-quickgelu, clip_weights: openai}
