"""The jobs `train` and `tune`, from checked settings to a registered model."""
