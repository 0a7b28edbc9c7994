"""Reports on an index."""
