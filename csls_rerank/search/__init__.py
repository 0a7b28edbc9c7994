"""The ways to search an index, and the choice between them."""

from __future__ import annotations

from ..catalog.catalog import Contents
from .base import Searcher, Settings
from .fetch import FetchSearcher
from .flat import FlatSearcher
from .graph import GraphSearcher


def new_searcher(contents: Contents, settings: Settings) -> Searcher:
    if contents.engine.scans:
        return FlatSearcher(contents, settings)
    if contents.engine.links(verify=True) is not None:
        return GraphSearcher(contents, settings)
    return FetchSearcher(contents, settings)
