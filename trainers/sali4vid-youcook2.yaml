# densecue train sali4vid-youcook2 dataset.root=FOLDER dataset.speech=FILE
# Both stages with the paper's settings. The paper's scores start from Vid2Seq's pretrained weights:
# add init_settings.init_from=FILE.pth model.mask_padding=false
extends: sali4vid-youcook2-stage1
init_from: sali4vid-youcook2-stage1
prepare:
  saliency: {enabled: true, alpha: 10.0}
  retrieval: {enabled: true, beta: 1.0, k: 10}
model: {retrieval_lr: 1e-4}
train: {epochs: 10, lr: 1e-6}
