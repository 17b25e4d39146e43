# densecue prepare own dataset.root=FOLDER
# A pattern for a card of your own videos. `densecue prepare FOLDER` writes one like it.
name: own
source: |
  The folder needs videos/ and captions.csv, with the columns video, start, end and caption.
  For files laid out in another way, run `densecue prepare FOLDER_OF_VIDEOS --annotations FILE`, and
  give the card that it writes as dataset=CARD.yaml.
root: data/own
splits:
  train: captions.csv
  val: captions.csv
holdout: 0.15
videos: {path: videos}
