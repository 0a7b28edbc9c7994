"""Parquet, text ids, qrels and runs."""

import csv
import json
import uuid
from pathlib import Path

import faiss
import numpy as np
import oracle
import pytest
from engines import clustered, faiss_index

from csls_rerank import CSLS, CSLSIndex, evaluate, match

pa, pq = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")

STORED, REFERENCE = clustered(200, 1), clustered(80, 2, shift=1)
QUERIES = STORED[:30] + 0.7 * clustered(30, 3, shift=1)
DOCS, TOPICS = np.array([f"d{199 - n}é" for n in range(200)]), [f"q{n}" for n in range(30)]
BEST = np.argsort(-oracle.csls(QUERIES, STORED, REFERENCE), axis=1)[:, :3]
GRADES = [{n: 2, n + 1: 1, n + 2: 0} for n in range(25)]  # the last five queries have no labels
QRELS = [(TOPICS[q], DOCS[n], grade) for q, row in enumerate(GRADES) for n, grade in row.items()]


def parquet(name, /, **columns):
    pq.write_table(pa.table(columns), f"{name}.parquet", row_group_size=17)


def text(name, rows, pattern, header=""):
    Path(name).write_bytes((header + "".join(pattern.format(*row) for row in rows)).encode())


def searched(run, index="items.csls", options=""):
    return json.loads(run(f"search {index} topics.parquet -k 3 --json {options}"))["ids"]


@pytest.fixture(autouse=True)
def files(run):
    parquet("docs", title=DOCS[::-1], doc_id=DOCS, tokens=[[1]] * 200, embedding=list(STORED))
    parquet("topics", query_id=TOPICS, doc_id=DOCS[:30], vector=list(QUERIES))
    parquet("log", text=["a"] * 80, language=["b"] * 80, vector=list(REFERENCE))
    text("qrels.txt", QRELS, "{} 0 {} {}\n")
    run("fit docs.parquet --reference log.parquet --method csls -o items.csls")


def test_text_ids_survive_a_refit_and_reach_every_command(run):
    run("fit items.csls --reference self -o self.csls")
    run("fit self.csls --reference log.parquet -o again.csls")
    assert searched(run, "again.csls") == DOCS[BEST].tolist()
    text("allow.csv", [(DOCS[5],)], "{},\n", "id,\n")
    assert searched(run, options="--allow allow.csv")[0] == [DOCS[5], None, None]
    text("allow.txt", [(DOCS[5],), ("unknown",)], "{}\r\n")
    assert searched(run, options="--allow allow.txt")[0] == [DOCS[5], None, None]
    hubs = json.loads(run("diagnose again.csls topics.parquet -k 3 --json"))["after"]["worst_hubs"]
    assert hubs[0] == [DOCS[np.bincount(BEST.ravel()).argmax()], np.bincount(BEST.ravel()).max()]
    by_row = run("search items.csls log.parquet -k 1 --id-column row").splitlines()
    assert by_row[-1].startswith("79\t1\td")
    tune = "tune docs.parquet topics.parquet qrels.txt --reference self --metric nDCG@3 --json"
    tuned = json.loads(run(tune))
    firsts = oracle.cosines(QUERIES, STORED).argmax(axis=1)
    right = np.mean([row.get(n, 0) > 0 for n, row in zip(firsts, GRADES, strict=False)])
    assert tuned["metrics"]["success@1"]["cosine"] == pytest.approx(right)
    assert tuned["metric"] == "ndcg@3"
    assert json.loads(run("info docs.parquet --json"))["rows"] == 200


@pytest.mark.parametrize(
    "source",
    ["v.npy --ids ids.txt", "v.npy --ids ids.npy", "v.npy --ids ids.csv", "wide.parquet",
     "v.faiss --ids ids.txt", "sq8.faiss --vectors docs.parquet", "docs.parquet --kind SQ8",
     "two.parquet --vector-column b --id-column y"],
)  # fmt: skip
def test_other_sources_of_vectors_and_ids(run, source):
    np.save("v", STORED)
    np.save("ids", DOCS)
    text("ids.txt", zip(DOCS), "{}\n")
    text("ids.csv", zip(DOCS), '"a, b",{}\n', "Title,ID\n")
    faiss.write_index(faiss_index("Flat", STORED), "v.faiss")
    faiss.write_index(faiss_index("SQ8", STORED), "sq8.faiss")
    dimensions = {f"dim{n}": STORED[:, n] for n in reversed(range(STORED.shape[1]))}
    parquet("wide", name=pa.array(DOCS).dictionary_encode(), price=np.ones(200), **dimensions)
    parquet("two", x=DOCS[::-1], y=DOCS, a=list(-STORED), b=list(STORED))
    run(f"fit {source} --reference log.parquet --method csls -o new")
    assert searched(run, "new") == DOCS[BEST].tolist()


@pytest.mark.parametrize(
    "ids", [np.arange(200) * 7, np.arange(200) - 1, [f"{n:03}" for n in range(200)], "uuid"]
)
def test_ids_come_back_as_given(run, ids):
    if isinstance(ids, str):
        if not hasattr(pa, "uuid"):
            pytest.skip("needs pyarrow 18")
        ids = pa.array([uuid.UUID(int=n).bytes for n in range(200)], pa.uuid())
    parquet("other", id=ids, vector=list(STORED))
    run("fit other.parquet --reference log.parquet --method csls -o new")
    expected = np.array([str(key) for key in pa.array(ids).to_pylist()])[BEST]
    assert np.array(searched(run, "new"), str).tolist() == expected.tolist()


def delimited(path, separator):
    with open(path, newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file, delimiter=separator))


READERS = {
    "csv": lambda path: delimited(path, ","),
    "TSV": lambda path: delimited(path, "\t"),
    "txt": lambda path: delimited(path, "\t"),
    "jsonl": lambda path: [json.loads(line) for line in path.read_text().splitlines()],
    "parquet": lambda path: pq.read_table(path).to_pylist(),
}


@pytest.mark.parametrize("extension", READERS)
def test_output_has_the_format_that_its_name_says(run, extension):
    path, read = Path(f"out.{extension}"), READERS[extension]
    run(f"search items.csls topics.parquet -k 3 -o {path}")
    assert [(row["query"], int(row["rank"]), row["id"]) for row in read(path)] == [
        (TOPICS[q], rank + 1, DOCS[n]) for (q, rank), n in np.ndenumerate(BEST)
    ]
    pairs = match(QUERIES, STORED)
    run(f"match topics.parquet docs.parquet --id-column query_id -o {path}")
    assert [(row["source"], row["target"]) for row in read(path)] == [
        (TOPICS[s], DOCS[t]) for s, t in zip(pairs.source, pairs.target, strict=True)
    ]
    assert [float(row["score"]) for row in read(path)] == pytest.approx(pairs.scores, abs=1e-6)
    if extension not in ("txt", "jsonl"):
        run(f"evaluate items.csls topics.parquet qrels.txt -k 1 -o {path}")
        assert [row["metric"] for row in read(path)] == ["success@1", "recall@1", "ndcg@1", "mrr"]
        run(f"diagnose items.csls topics.parquet -o {path}")
        assert [int(row["vectors"]) for row in read(path)] == [200]


def test_arrays_of_text_need_no_pickle(run):
    run("search items.csls topics.parquet -k 201 -o hits.npz")
    with np.load("hits.npz") as hits:
        assert hits["ids"][:, :3].tolist() == DOCS[BEST].tolist()
        assert (hits["queries"].tolist(), hits["ids"][0, -1]) == (TOPICS, "")


def test_awkward_ids_stay_text(run):
    ids = ["=1+1", "@a", "+b", "-c", "'=d", 'e,"f"', "g\th", "i\nj", "k;=1", "l m", "-5", "'n"]
    parquet("odd", id=ids, vector=list(STORED[: len(ids)]))
    parquet("gold", query_id=ids, doc_id=ids)
    search = "search odd.parquet odd.parquet --reference log.parquet -k 1 -o"
    for name, separator in (("hits.csv", ","), ("hits.tsv", "\t")):
        run(f"{search} {name}")
        shown = [row["query"] for row in delimited(name, separator)]
        assert shown == [f"'{key}" for key in ids[:5]] + ids[5:]
    run(f"{search} hits.parquet")
    mrr = json.loads(run("compare hits.csv hits.parquet gold.parquet --json"))["metrics"]["mrr"]
    assert mrr["cosine"] == mrr["method"] == 1
    assert "cannot hold the id 'g\\th'" in run(f"{search} hits.trec", fails=True)


def test_trec_eval_scores_our_run_as_we_do(run):
    pytrec_eval = pytest.importorskip("pytrec_eval")
    parquet("twins", id=DOCS[::-1], vector=list(STORED[:100].repeat(2, axis=0)))
    text("qrels.txt", [*QRELS, ("q0", "gone", 3), ("q29", "gone", 1)], "{} 0 {} {}\n")
    with open("qrels.txt", "a", encoding="utf-8") as file:
        file.writelines(f"q{n} 0 {DOCS[::-1][2 * n]} 1\n" for n in range(25))
    run("fit twins.parquet --reference log.parquet -o twins.csls")
    run("search twins.csls topics.parquet -k 100 -o hits.run")
    run("search twins.csls topics.parquet -k 100 -o hits.jsonl")
    with open("qrels.txt", encoding="utf-8") as qrels, open("hits.run", encoding="utf-8") as hits:
        judge = pytrec_eval.RelevanceEvaluator(pytrec_eval.parse_qrel(qrels), {"ndcg_cut.10"})
        values = judge.evaluate(pytrec_eval.parse_run(hits)).values()
    expected = pytest.approx(np.mean([value["ndcg_cut_10"] for value in values]))
    ours = json.loads(run("evaluate twins.csls topics.parquet qrels.txt --json"))["metrics"]
    both = json.loads(run("compare hits.jsonl hits.run qrels.txt --json"))["metrics"]["ndcg@10"]
    assert [ours["ndcg@10"]["method"], both["cosine"], both["method"]] == [expected] * 3


@pytest.mark.parametrize(
    ("pattern", "header"),
    [
        ("{} 0 {} {}\n", ""),
        ("{} Q0\t{}   {} \r\n\r\n", "\ufeff"),
        ("{}\t{}\t{}\n", ""),
        ("{}\t{}\t{}\n", "query-id\tcorpus-id\tscore\n"),
        ('"{}","{}",{}.0,\n,,,\n', "Labels for May,,,\n\nQuery ID,Doc ID,Relevance,\n"),
        ("{2};{1};a note, with a comma;{0}\r", "SCORE;docno;notes;qid\r"),
    ],
)
def test_qrels_as_people_save_them(run, pattern, header):
    text("labels", QRELS[::-1], pattern, header)
    expected = evaluate(CSLSIndex.build(STORED, REFERENCE, method=CSLS()), QUERIES[:25], GRADES)
    assert json.loads(run("evaluate items.csls topics.parquet labels --json")) == expected.to_dict()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "line 1 is neither"),
        (b"query-id\tcorpus-id\tscore\n", "has no rows"),
        (b"query-id\tcorpus-id\tmark\nq0\td1\t0\n", "line 1 is neither"),
        (b"query-id\tscore\nq0\t1\n", "line 1 is neither"),
        (b"q0 0 d1 1\nq0 0 d 2 1\n", "line 2 has 5 cells"),
        (b"q0 0 d1 1\nq0 0 d2\n", "line 2 has no grade"),
        (b"q0 0 d1 1\n\nq0 0 d1 0\n", "line 3 grades 'd1' again"),
        (b"q0;d1;1,5\n", "line 1 has '1,5'"),
        (b"7 0 d1 1\n", "none of the queries"),
        (b"q0 0 7 1\n", "such as '7', is stored"),
        ("q0 0 d1 1\n".encode("utf-16"), "save it as UTF-8"),
    ],
)
def test_qrels_that_cannot_be_read_name_the_cause(run, content, message):
    Path("labels").write_bytes(content)
    assert message in run("evaluate items.csls topics.parquet labels", fails=True)


def test_queries_without_ids_are_not_matched_by_guess(run):
    np.save("q", QUERIES)
    text("from_one.txt", [(n + 1, DOCS[n]) for n in range(30)], "{} 0 {} 1\n")
    assert "--query-ids" in run("evaluate items.csls q.npy from_one.txt", fails=True)
    text("ids.txt", zip(range(1, 31)), "{}\n")
    report = json.loads(run("evaluate items.csls q.npy from_one.txt --query-ids ids.txt --json"))
    assert report["metrics"]["success@1"]["method"] == np.mean(BEST[:, 0] == np.arange(30))


@pytest.mark.parametrize(
    ("columns", "options", "message"),
    [
        ({"a": [[1.0]], "b": [[1.0]]}, "", "'a' or 'b'; name one with --vector-column"),
        ({"a": ["x"], "b": [1], "v": [[1.0]]}, "", "'a' or 'b'; name one with --id-column"),
        ({"id": ["x"], "v": [[1.0]]}, "--id-column idd", "no Parquet input has a column 'idd'"),
        ({"id": ["x"]}, "", "no column of lists"),
        ({"id": ["x"], "v": ["[1.0]"]}, "--vector-column v", "json.loads"),
        ({"id": ["x", "x"], "v": [[1.0]] * 2}, "", "duplicate id 'x'"),
        ({"id": ["x", None], "v": [[1.0]] * 2}, "", "column 'id': row 1 has a missing"),
        ({"id": ["x", "y"], "v": [[1.0], None]}, "", "column 'v': row 1 has a missing"),
        ({"id": [1.0, 2.0], "v": [[1.0]] * 2}, "", "ids must be integers or text"),
        (None, "", "not a whole Parquet file"),
    ],
)
def test_a_table_that_cannot_be_read_names_the_cause(run, columns, options, message):
    Path("bad.parquet").write_bytes(Path("docs.parquet").read_bytes()[:-9])
    if columns:
        parquet("bad", **columns)
    assert message in run(f"fit bad.parquet --reference self -o new {options}", fails=True)
    assert not Path("new").exists()


@pytest.mark.parametrize(
    "options", ["clicks.parquet", "clicks.txt --click-queries clicked.npy", "clicks.txt"]
)
def test_clicks_go_by_text_id_and_survive_a_refit(run, options):
    chosen, queries = np.arange(60) % 7, clustered(61, 4)
    names = [*DOCS[chosen], "gone"]
    parquet("clicks", id=range(61), doc_id=names, vector=list(queries))
    text("clicks.txt", zip(names), "{}\n")
    np.save("clicked", queries)
    run(f"fit items.csls --method robust --clicks {options} -o clicked.csls")
    run("fit clicked.csls --reference log.parquet -o again.csls")
    clicks = None if options == "clicks.txt" else queries[:60], chosen
    expected = CSLSIndex.build(STORED, REFERENCE, clicks=clicks).search(QUERIES, 3).ids
    assert expected.tolist() != CSLSIndex.build(STORED, REFERENCE).search(QUERIES, 3).ids.tolist()
    assert searched(run, "again.csls") == DOCS[expected].tolist()


def test_match_keeps_the_pairs_that_labels_vouch_for(run, real):
    sides = real["en"][:600] + 0.5 * real["hi"][:600], real["en"][300:900]
    parquet("hi", key=[f"h{n}" for n in range(600)], vector=list(sides[0]))
    parquet("en", key=[f"e{n}" for n in range(300, 900)], vector=list(sides[1]))
    pairs = match(*sides)
    rows = list(zip(pairs.source.tolist(), pairs.target.tolist(), strict=True))
    labels = {(s, t): s == t + 300 for s, t in rows[::2]}
    checked = [(s, t + 300, labels.get((s, t), "")) for s, t in rows]
    text("checked.csv", checked, "h{},e{},0.5,{}\n", "source,target,score,Right\n")
    command = "match hi.parquet en.parquet --precision 0.95 --labels checked.csv --json"
    kept = pairs.source[pairs.scores >= pairs.threshold_for(0.95, labels)]
    assert 0 < len(kept) < len(rows)
    assert json.loads(run(command))["source"] == [f"h{n}" for n in kept]
    text("checked.csv", [("h0", "e0", "yes")], "{},{},{}\n")
    assert "line 1 holds ('h0', 'e0')" in run(command, fails=True)
