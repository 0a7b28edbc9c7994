"""Corrected search on a PostgreSQL table with a pgvector column, through psycopg 3."""

try:
    import psycopg  # noqa: F401
except ImportError as error:
    raise ImportError("this needs psycopg 3, which the pgvector extra installs") from error

from ..store import MissingPenaltiesWarning
from .table import CSLSTable, Hit

__all__ = ["CSLSTable", "Hit", "MissingPenaltiesWarning"]
