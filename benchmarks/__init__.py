"""Experiments and speed measurements, built on the library's public names."""
