"""Readers of users' files, and the Parquet shards made from them."""
