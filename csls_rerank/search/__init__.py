"""The ways to search an index. `searcher` chooses between them, and decides when to scan."""
