"""Frameworks and stores where vectors live. Each module needs its own extra."""
