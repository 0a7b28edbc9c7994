from csls_rerank import CSLS, CSLSIndex


class PlainIndex(CSLSIndex):
    """With the paper's formula as its default, which the oracle knows."""

    def __init__(self, index, reference, *, method=CSLS(), **options):  # noqa: B008
        super().__init__(index, reference, method=method, **options)
