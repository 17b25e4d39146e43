"""Ray's start-up, Data pipelines, Train and Tune. The only package that imports Ray or Optuna."""
