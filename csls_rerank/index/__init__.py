"""CSLSIndex: checks, locking, the order of a change, and files."""
