# densecue tune sali4vid-table7 dataset.root=FOLDER dataset.speech=FILE
# Table 7: the caption store. Give each outside one as search.files.NAME=FILE, now or later.
recipe: sali4vid-youcook2
reruns: {seeds: 2}
settings: {prepare.saliency.enabled: true, prepare.retrieval.enabled: true}
files: {coco: null, cc3m: null, hierarchical: null}
baseline: In-domain
rows:
  COCO: {prepare.retrieval.store.captions: $coco}
  CC3M: {prepare.retrieval.store.captions: $cc3m}
  Hierarchical: {prepare.retrieval.store.embeddings: $hierarchical}
  In-domain: {prepare.retrieval.store.captions: null, prepare.retrieval.store.embeddings: null}
