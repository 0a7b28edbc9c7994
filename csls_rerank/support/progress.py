"""Progress bars for long work."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

_QUIET_SECONDS = 1.0  # shorter work shows no bar unless one is asked for


@contextmanager
def progress_bar(label: str, total: int, show: bool | None) -> Iterator[Callable[[int], object]]:
    """Yields a function to call with each amount done."""
    watched = "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
    if not (watched if show is None else show):
        yield lambda done: None
        return
    from tqdm import tqdm

    delay = 0 if show else _QUIET_SECONDS
    with tqdm(desc=label, total=total, unit=" vectors", unit_scale=True, delay=delay) as bar:
        yield bar.update
