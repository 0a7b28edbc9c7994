"""Compiled inner loops, and the only package that imports numba.

Kernels are serial and release the GIL; `support.threads` spreads them over threads,
because numba's own threading layers abort under concurrent callers or break forked children.
They neither allocate nor check bounds, so callers validate first and pass scratch space.
"""
