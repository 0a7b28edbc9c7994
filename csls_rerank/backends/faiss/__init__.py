"""FAISS indexes: `engine` handles the outer layers, and leaves the rest to one file a family.

Probing with try/except is not an option: several wrong calls abort the process.
"""

from .engine import FaissEngine

__all__ = ["FaissEngine"]
