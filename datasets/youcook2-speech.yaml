# densecue prepare youcook2-speech dataset.root=FOLDER
name: youcook2-speech
source: |
  YouCook2 (Zhou, Xu and Corso 2018) as a task on speech alone: http://youcook2.eecs.umich.edu
  The folder needs train.json and val.json in the ActivityNet layout, and the transcripts of both in
  speech.json. docs/data.md describes the ones behind our figures.
root: data/youcook2-speech
splits:
  train: train.json
  val: val.json
features: null
speech: speech.json
