"""Captions with no trained model: cut a video into scenes, and have each described."""
