"""Metrics, comparisons and tuning, on arrays alone."""
