"""Typed settings: data set cards, training recipes and search spaces."""
