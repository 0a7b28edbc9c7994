"""RobustCSLS, the default method. docs/robust.md explains it.

method     the settings, and the order of a fit
  whitening  the shift and the whitening of both sides, from the reference's answers
  demand     the fair share of the reference, and the bonus of popular and clicked vectors
  teaching   what crowds and clicks teach the map
  penalty    the fitted model, which measures any vector in one pass
stored     the questions that a fit asks of the stored vectors
linear     the map, and its leading directions
"""

from .method import RobustCSLS

__all__ = ["RobustCSLS"]
