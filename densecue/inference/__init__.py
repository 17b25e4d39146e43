"""Model bundles, and prediction from them."""
