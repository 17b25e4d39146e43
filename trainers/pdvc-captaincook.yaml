# densecue train pdvc-captaincook dataset.root=FOLDER
extends: pdvc-auto
dataset: captaincook
