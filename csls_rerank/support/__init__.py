"""Plumbing that knows nothing of vectors' meaning."""
