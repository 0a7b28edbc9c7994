"""RobustCSLS, the default method. docs/robust.md explains it.

method     the settings, and the order of a fit
log        the steps that learn from a log, which use:
           whitening (of both sides), shortlist (each query's best rows),
           demand (the fair share, and bonuses), teaching (by crowds and by clicks)
draft      from what was learnt to a model; the fit without a log
penalty    the fitted model, which measures any vector in one pass
stored     the questions that a fit asks of the stored vectors
linear     the map, and leading directions
alignment  the whitening for `match`
"""

from .method import RobustCSLS

__all__ = ["RobustCSLS"]
