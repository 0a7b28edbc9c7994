"""Exact top k, and the ranking of candidates."""
