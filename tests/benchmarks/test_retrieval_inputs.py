"""Reading BEIR folders and vector files."""

import json

import numpy as np
import pytest

from benchmarks.retrieval import beir, sets

QRELS = "query-id\tcorpus-id\tscore\nq1\tB\t2\nq1\t007\t1\nq3\tB\t1\nq3\t007\t0\n"


def write_folder(folder, documents, queries, qrels):
    (folder / "qrels").mkdir(parents=True, exist_ok=True)
    for name, records in (("corpus", documents), ("queries", queries)):
        (folder / f"{name}.jsonl").write_text("".join(json.dumps(r) + "\n" for r in records))
    (folder / "qrels" / "test.tsv").write_bytes(qrels.encode())
    return folder


def small(folder, qrels):
    documents = [{"_id": "007", "title": "Bond", "text": "a spy"}, {"_id": "B", "text": "a bee"}]
    queries = [{"_id": f"q{n}", "text": f"query {n}"} for n in (1, 2, 3)]
    return beir.read_folder(write_folder(folder, documents, queries, qrels))


@pytest.mark.parametrize(
    "qrels",
    [
        QRELS,
        "\ufeff" + QRELS.replace("\n", "\r\n"),
        "Judgements\n\n" + QRELS.replace("\t", ";").replace(";1\n", ";1,0\n\n"),
        QRELS.replace("query-id\tcorpus-id", "Query ID\tCORPUS_ID").replace("\t", ","),
        QRELS.replace("\t2\n", "\t2E+00\n"),
    ],
    ids=["clean", "windows", "spreadsheet", "header", "exponent"],
)
def test_a_folder_is_read(tmp_path, qrels):
    assert small(tmp_path, qrels) == (
        ["Bond a spy", "a bee"],
        ["query 1", "query 3"],
        [{1: 2, 0: 1}, {1: 1}],
        ["query 2"],
    )


@pytest.mark.parametrize(
    ("qrels", "message"),
    [
        (QRELS.split("\n", 1)[1], "one column named 'query-id'"),
        (QRELS + "q2\tB\t0.5\n", "line 6 is '0.5'"),
        (QRELS + "q1\tB\t1\n", "line 6 gives 'q1' and 'B' a second score"),
        (QRELS.replace("q1", "x").replace("q3", "y"), "labels no query"),
    ],
)
def test_bad_qrels_name_the_cause(tmp_path, qrels, message):
    with pytest.raises(ValueError, match=message):
        small(tmp_path, qrels)


def test_an_id_without_text_is_reported(tmp_path, caplog):
    assert small(tmp_path, QRELS.replace("007", "7")).gold == [{1: 2}, {1: 1}]
    assert "have no text: 7" in caplog.text


def test_each_side_is_encoded_with_its_prefix(tmp_path, monkeypatch):
    def encode(texts, model, *options):
        return np.array([[text.startswith("q: "), int(text[3:]), len(model)] for text in texts])

    monkeypatch.setattr(sets, "encode", encode)
    records = [{"_id": n, "text": str(n)} for n in range(50)]
    qrels = "query-id\tcorpus-id\tscore\n" + "".join(f"{n}\t{n % 3}\t1\n" for n in range(5, 50))
    write_folder(tmp_path / "faq", records[:3], records, qrels)
    (found,) = sets.load(tmp_path, sets.Encoder("a/model", "q: ", "d: "), "test")
    assert (found.name, found.encoder) == ("faq", "model")
    assert found.stored.tolist() == [[0, n, 7] for n in range(3)]
    assert found.queries.tolist() == [[1, n, 7] for n in range(5, 50)]
    assert found.unlabelled[:, 1].tolist() == [0, 1, 2, 3, 4]
    assert found.answers.tolist() == [n % 3 for n in range(5, 50)]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"gold": np.full(50, 9)}, "must name a row of stored"),
        ({"gold": np.zeros(49, int)}, "one row for each query"),
        ({"queries": np.ones((50, 3))}, "queries must be a table of numbers, as wide as stored"),
        ({"queries": np.ones((5, 4)), "gold": np.zeros(5, int)}, "5 labelled queries"),
    ],
)
def test_bad_vectors_name_the_cause(tmp_path, change, message):
    arrays = {"stored": np.eye(4), "queries": np.ones((50, 4)), "gold": np.zeros(50, int)}
    np.savez(tmp_path / "v.npz", **arrays | change)
    with pytest.raises(ValueError, match=message):
        list(sets.load(tmp_path, sets.Encoder(), "test"))
