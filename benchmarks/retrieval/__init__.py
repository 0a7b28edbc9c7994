"""Ranking quality: cosine against every method, on labelled queries."""
