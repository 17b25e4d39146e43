# densecue tune sali4vid-sweeps dataset=CARD.yaml
# α, β and k, one at a time, on either side of the paper's values.
recipe: sali4vid-auto
reruns: {seeds: 2}
settings: {prepare.saliency.enabled: true, prepare.retrieval.enabled: true}
rows:
  α = 10, β = 1, k = 10: {prepare.saliency.alpha: 10, prepare.retrieval.beta: 1, prepare.retrieval.k: 10}
  α = 2: {prepare.saliency.alpha: 2}
  α = 100: {prepare.saliency.alpha: 100}
  β = 0: {prepare.retrieval.beta: 0}
  β = 3: {prepare.retrieval.beta: 3}
  k = 3: {prepare.retrieval.k: 3}
  k = 30: {prepare.retrieval.k: 30}
