"""Consensus decoding (minimum Bayes risk), which every family shares. It needs no torch."""
