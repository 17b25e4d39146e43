"""What a run or a search has done so far, and what follows from it. Knows no Ray and no MLflow."""
