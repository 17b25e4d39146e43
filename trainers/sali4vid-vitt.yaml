# densecue train sali4vid-vitt dataset.root=FOLDER dataset.speech=FILE
# Both stages with the paper's settings. The paper's scores start from Vid2Seq's pretrained weights:
# add init_settings.init_from=FILE.pth model.mask_padding=false
extends: sali4vid-youcook2
dataset: vitt
init_from: sali4vid-vitt-stage1
