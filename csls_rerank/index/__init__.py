"""CSLSIndex: checks, locking, the order of a change, and files."""

from .wrapper import CSLSIndex as CSLSIndex  # pickles from 0.1 look for it here
