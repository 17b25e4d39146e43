"""The caption store, and the encoders that put captions among the frame features."""
