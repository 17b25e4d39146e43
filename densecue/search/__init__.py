"""What a search trains next, and which trial wins. Knows no Ray and no MLflow."""
