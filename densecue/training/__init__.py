"""The one training loop. It knows neither Ray nor any family by name."""
