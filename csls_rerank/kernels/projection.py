"""Rows times a small matrix. Unlike BLAS, it gives the same bits in any batch."""

import numpy as np

from .compiling import CubeOut, Matrix, MatrixOut, kernel, step
from .tiles import PANEL, TILE_ROWS, float_row, float_tile


@step
def project_rows(vectors: np.ndarray, panels: np.ndarray, out: np.ndarray) -> None:
    """`panels` is (panel, d, 64), and `out` is as wide as all of them."""
    count, d = vectors.shape
    tiled = count - count % TILE_ROWS
    for panel in range(len(panels)):
        for row in range(0, tiled, TILE_ROWS):
            float_tile(vectors[row], d, panels[panel], out[row, panel * PANEL :], out.shape[1])
        for row in range(tiled, count):
            float_row(vectors[row], d, panels[panel], out[row, panel * PANEL :], out.shape[1])


@kernel
def project(vectors: Matrix, panels: CubeOut, out: MatrixOut) -> None:
    project_rows(vectors, panels, out)
