"""The arrays that a walk reads, and those that it writes."""

from typing import Annotated, NamedTuple

import numpy as np
from numba import types

from ..compiling import (
    Codes,
    CubeOut,
    FloatsOut,
    Int32MatrixOut,
    Int32sOut,
    IntMatrixOut,
    IntsOut,
    MatrixOut,
    step,
)

Shorts = Annotated[np.ndarray, types.int16[:, ::1]]
LANES = 12
# A lane's counters. The trail is estimated up to ESTIMATED and filled up to SEEN; the beam has
# SIZE entries, of which KEPT are eligible; the next NODE's links are FIRST_LINK:LAST_LINK.
STATUS, ESTIMATED, SEEN, SIZE, KEPT, LEVEL, NODE, FIRST_LINK, LAST_LINK, CODE_TOTAL = range(10)
# A lane's status. It is ENDING while it estimates its last nodes, LOST if it needs a scan, and
# BLURRED if the records cannot rank for it.
EXPLORING, ENDING, EXPLORED, LOST, BLURRED = range(5)


class Graph(NamedTuple):
    """Slot s is node s + len(stand_ins). Nodes past the offsets have no links yet."""

    neighbours: Int32sOut
    offsets: IntsOut  # where each node's lists start in `neighbours`
    level_starts: Int32sOut  # where each level starts within a node's lists
    entry: int
    top_level: int
    stand_ins: Int32sOut  # for each node that has no slot, a slot whose penalty it takes
    floats: MatrixOut  # the stored vectors, of any length: either these,
    shorts: Shorts  # or these
    records: Codes  # none, to walk on the stored vectors


class Codebook(NamedTuple):
    """How vectors become codes."""

    query_centre: FloatsOut
    stored_centre: FloatsOut
    panels: CubeOut  # of the projection; none, to code every dimension
    width: int


class Scratch(NamedTuple):
    """A row for each lane, down to `seen`."""

    counters: IntMatrixOut
    trails: Int32MatrixOut  # the nodes seen, in order
    cosines: MatrixOut  # their estimates
    beams: IntMatrixOut
    centred: MatrixOut  # the query
    projected: MatrixOut
    codes: Codes
    terms: MatrixOut  # the code's scale and shift, and its length over the root of 12
    seen: IntMatrixOut  # a bit for each node, all clear between queries
    passed: IntsOut  # places of the trail, on their way into a beam
    best: IntsOut  # entries with exact scores
    nearest: FloatsOut  # the best exact cosines, for r_k(x)


@step
def node_count(graph: Graph) -> int:
    return len(graph.floats) + len(graph.shorts)


@step
def penalty_of(graph: Graph, penalties: np.ndarray, node: int) -> np.float32:
    slot = np.int64(node) - len(graph.stand_ins)
    return penalties[np.uint64(slot if slot >= 0 else graph.stand_ins[np.uint64(node)])]


@step
def is_eligible(graph: Graph, eligible: np.ndarray, node: int) -> bool:
    slot = np.int64(node) - len(graph.stand_ins)
    return slot >= 0 and (not len(eligible) or eligible[np.uint64(slot)])
