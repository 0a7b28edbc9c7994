"""Columns, tables and tensors give what the same numbers give in a NumPy array."""

import numpy as np
import pytest

from csls_rerank import CSLS, CSLSIndex, compute_penalties, match
from csls_rerank.inputs import as_ids, as_matrix, unit_vectors

pd, pa = pytest.importorskip("pandas"), pytest.importorskip("pyarrow")

# Eighths are exact in every float type, so that all containers hold the same numbers.
STORED, QUERIES = (np.random.default_rng(0).integers(-8, 9, (2, 40, 12)) / 8).astype(np.float32)


def torch():
    return pytest.importorskip("torch")


def polars():
    return pytest.importorskip("polars")


def fixed(rows):
    return pa.FixedSizeListArray.from_arrays(rows.ravel(), rows.shape[1])


class OnlyDLPack:
    def __init__(self, array):
        self._array = array

    def __dlpack__(self, **options):
        return self._array.__dlpack__(**options)

    def __dlpack_device__(self):
        return self._array.__dlpack_device__()


VECTORS = {
    "series of arrays": lambda x: pd.Series(list(x), index=np.arange(len(x))[::-1] + 7),
    "series of lists": lambda x: pd.Series(x.tolist()),
    "object array": lambda x: pd.Series(list(x)).to_numpy(),
    "frame of numbers": pd.DataFrame,
    "frame of nullable numbers": lambda x: pd.DataFrame(x).astype("Float32"),
    "frame of one column": lambda x: pd.DataFrame({"layout": list(x)}),
    "series backed by Arrow": lambda x: pd.Series(pd.arrays.ArrowExtensionArray(fixed(x))),
    "arrow list": lambda x: pa.array(x.tolist()),
    "arrow large list": lambda x: pa.array(x.tolist(), pa.large_list(pa.float32())),
    "arrow halves": lambda x: fixed(x.astype(np.float16)),
    "arrow sliced list": lambda x: pa.array([None, [1.0], *x.tolist(), None])[2:-1],
    "arrow sliced fixed list": lambda x: fixed(np.vstack([-x, x, -x]))[len(x) : -len(x)],
    "arrow chunks": lambda x: pa.chunked_array([fixed(x)[:3], fixed(x)[:0], fixed(x)[3:]]),
    "arrow tensors": lambda x: pa.FixedShapeTensorArray.from_numpy_ndarray(x),
    "arrow table": lambda x: pa.table({"embedding": fixed(x)}),
    "polars list": lambda x: polars().Series(x.tolist()),
    "polars array": lambda x: polars().Series(x),
    "polars frame": lambda x: polars().DataFrame(x),
    "polars frame of one column": lambda x: polars().DataFrame({"embedding": x.tolist()}),
    "bfloat16": lambda x: torch().tensor(x).bfloat16(),
    "requires grad": lambda x: torch().tensor(x, requires_grad=True) * 1,
    "transposed tensor": lambda x: torch().tensor(x.T.copy()).half().T,
    "list of tensors": lambda x: list(torch().tensor(x, requires_grad=True).bfloat16()),
    "series of tensors": lambda x: pd.Series(list(torch().tensor(x).bfloat16())),
    "dlpack": OnlyDLPack,
}
IDS = {
    "series": pd.Series,
    "index": pd.Index,
    "objects": lambda ids: pd.Series(ids, dtype=object),
    "nullable": lambda ids: pd.Series(ids, dtype="Int32"),
    "categories": lambda ids: pd.Series(ids, dtype="category"),
    "backed by Arrow": lambda ids: pd.Series(ids, dtype="int64[pyarrow]"),
    "arrow chunks": lambda ids: pa.chunked_array([ids[:2], ids[2:]]),
    "arrow dictionary": lambda ids: pa.array(ids).dictionary_encode(),
    "polars": lambda ids: polars().Series(ids),
    "tensor": lambda ids: torch().tensor(ids),
    "list of tensors": lambda ids: list(torch().tensor(ids)),
}


@pytest.mark.parametrize("kind", VECTORS)
def test_a_container_of_vectors_reads_as_its_numbers(kind):
    np.testing.assert_array_equal(as_matrix(VECTORS[kind](STORED), "vectors"), STORED)


@pytest.mark.parametrize("kind", IDS)
def test_a_container_of_ids_reads_as_its_numbers(kind):
    assert as_ids(IDS[kind](np.array([5, 3, 9, 4])), "ids").tolist() == [5, 3, 9, 4]


@pytest.mark.parametrize("kind", ["series of arrays", "arrow chunks", "list of tensors"])
def test_every_call_takes_them(kind):
    def run(wrap, wrap_ids):
        ids = np.arange(40) * 3
        index = CSLSIndex.build(wrap(STORED[:30]), wrap(QUERIES), ids=wrap_ids(ids[:30]))
        index.add(wrap(STORED[30:]), wrap_ids(ids[30:]))
        index.remove(wrap_ids(ids[:4]))
        index.refit(wrap(QUERIES[:20]))
        return [
            *index.search(wrap(QUERIES), 3, allow=wrap_ids(ids[::2])),
            index.cosine_search(wrap(QUERIES), 3).ids,
            compute_penalties(wrap(STORED), wrap(QUERIES), CSLS()),
            *match(wrap(QUERIES), wrap(STORED)),
        ]

    np.testing.assert_equal(run(VECTORS[kind], IDS["arrow chunks"]), run(np.array, np.array))


def test_one_cell_of_a_column_is_one_query():
    for cell in (fixed(STORED)[3], pd.Series(STORED[3]), pa.array(STORED[3])):
        np.testing.assert_array_equal(as_matrix(cell, "queries"), STORED[3:4])


def test_an_arrow_column_is_read_in_place():
    assert np.shares_memory(as_matrix(pa.chunked_array([fixed(STORED)[5:]]), "vectors"), STORED)


@pytest.mark.parametrize("bad", [None, [1.0, None], [1.0, 2.0, 3.0]], ids=str)
@pytest.mark.parametrize(
    "wrap", [list, pd.Series, pa.array, lambda rows: pa.chunked_array([rows[:2], rows[2:]])]
)
def test_a_null_or_an_uneven_row_is_named(wrap, bad):
    message = "row 3 has 3 and row 0 has 2" if bad and len(bad) == 3 else "row 3 has a missing"
    with pytest.raises(ValueError, match=message):
        as_matrix(wrap([[1.0, 2.0]] * 3 + [bad]), "vectors")


@pytest.mark.parametrize(
    "ids",
    [pd.Series([1, None]), pd.Series([1, None], dtype="Int64"), pa.array([1, None]),
     pd.array([1, None]),
     np.ma.array([1, 2], mask=[False, True])],
)  # fmt: skip
def test_a_null_id_is_named(ids):
    with pytest.raises(ValueError, match="ids: row 1 has a missing value"):
        as_ids(ids, "ids")


@pytest.mark.parametrize("texts", ["a", ["a", "b"], pd.Series(["a", "b"]), pa.array(["a", "b"])])
def test_texts_are_refused_with_the_remedy(texts):
    with pytest.raises(TypeError, match="got text; encode"):
        as_matrix(texts, "queries")
    with pytest.raises(TypeError, match="got text; number your keys"):
        as_ids(texts, "ids")


@pytest.mark.parametrize(
    "wrap",
    [
        lambda x: pytest.importorskip("scipy.sparse").csr_matrix(x),
        lambda x: list(pytest.importorskip("scipy.sparse").csr_matrix(x)),
        lambda x: torch().tensor(x).to_sparse(),
    ],
)
def test_sparse_vectors_are_refused_with_the_remedy(wrap):
    with pytest.raises(TypeError, match=r"sparse.*toarray"):
        as_matrix(wrap(STORED), "vectors")


@pytest.mark.parametrize("order", "CF")
def test_blanks_stay_zero_and_change_no_other_row(order):
    vectors = STORED.copy(order)
    vectors[[0, 17]] = 0
    expected = unit_vectors(STORED, "vectors")
    expected[[0, 17]] = 0
    np.testing.assert_array_equal(unit_vectors(vectors, "vectors", 12, blanks=True), expected)
    vectors[20, 0] = np.nan
    with pytest.raises(ValueError, match="row 20 holds NaN"):
        unit_vectors(vectors, "vectors", blanks=True)
