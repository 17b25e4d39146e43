# densecue train pdvc-vitt dataset.root=FOLDER
# The baseline. PDVC has no published setting for ViTT, so this is YouCook2's.
extends: pdvc-youcook2
dataset: vitt
