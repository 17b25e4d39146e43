# densecue train sali4vid-vitt-stage1 dataset.root=FOLDER dataset.speech=FILE
# Plain Vid2Seq. The paper has one set of settings for YouCook2 and ViTT.
extends: sali4vid-youcook2-stage1
dataset: vitt
