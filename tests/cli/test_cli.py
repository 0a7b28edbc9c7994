import json
import subprocess
import sys
from dataclasses import fields
from pathlib import Path

import faiss
import numpy as np
import oracle
import pytest
from engines import clustered, faiss_index

from csls_rerank import CSLS, CSLSIndex, Sinkhorn, match
from csls_rerank.correction.methods import METHODS

STORED, REFERENCE = clustered(400, 1), clustered(80, 2, shift=1)
QUERIES = STORED[:30] + 0.5 * clustered(30, 3, shift=1)
EXPECTED = oracle.csls(QUERIES, STORED, REFERENCE)


@pytest.fixture(autouse=True)
def files(run):
    for name, array in {"v": STORED, "r": REFERENCE, "q": QUERIES, "gold": np.arange(30)}.items():
        np.save(name, array)
    faiss.write_index(faiss_index("Flat", STORED), "v.faiss")
    CSLSIndex.build(STORED, REFERENCE, method=CSLS()).save("fitted")


@pytest.mark.parametrize(
    ("fit", "index"),
    [
        ("fit --method csls v.npy --reference r.npy -o new", "new"),
        ("fit --method csls v.faiss --reference r.npy --sidecar -o new", "new --index v.faiss"),
        ("fit --method csls v.npy --reference r.npy --kind SQ8 -o new", "new --candidates 200"),
        ("fit fitted --reference r.npy -o new", "new"),
        ("fit fitted --threads 1 -o new", "new --threads 1"),
    ],
)
def test_fit_and_search(run, fit, index):
    run(fit)
    run(f"search {index} q.npy -k 4 -o found.npz")
    with np.load("found.npz") as found:
        oracle.assert_exact((found["scores"], found["ids"]), EXPECTED)


@pytest.mark.parametrize("source", ["v.npy", "v.faiss"])
def test_without_a_method_the_default_fits(run, source):
    expected = CSLSIndex.build(STORED, REFERENCE).search(QUERIES).ids.tolist()
    run(f"info {source}")
    run(f"fit {source} --reference r.npy -o new")
    for index in ("new", f"{source} --reference r.npy"):
        assert json.loads(run(f"search {index} q.npy --json"))["ids"] == expected


@pytest.mark.parametrize("name", METHODS)
def test_every_setting_of_every_method_has_an_option(run, name):
    settings = {field.name: 2 if field.name == "k" else 0.5 for field in fields(METHODS[name])}
    flags = " ".join(f"--{key} {value}" for key, value in settings.items())
    run(f"fit fitted --method {name.upper()} {flags.replace('--k', '--neighbours')} -o new")
    assert CSLSIndex.load("new").method == METHODS[name](**settings)


def test_cosine_scores(run):
    found = json.loads(run("search fitted q.npy --scores cosine --json"))
    assert found["ids"] == np.argsort(-EXPECTED, axis=1)[:, :10].tolist()
    cosines = np.take_along_axis(oracle.cosines(QUERIES, STORED), np.array(found["ids"]), axis=1)
    np.testing.assert_allclose(found["scores"], cosines, atol=1e-5)


def test_table_and_json(run):
    header, first, *rest = run("search fitted q.npy -k 2").splitlines()
    assert (header.split(), len(rest)) == (["query", "rank", "id", "score"], 59)
    assert [float(cell) for cell in first.split()] == pytest.approx(
        [0, 1, EXPECTED[0].argmax(), EXPECTED[0].max()], abs=1e-5
    )
    found = json.loads(run("search fitted q.npy -k 31 --allow gold.npy --json"))
    assert (sorted(found["ids"][0]), found["scores"][0][-1]) == (list(range(-1, 30)), None)


def test_the_other_commands(run):
    pairs = json.loads(run("match q.npy v.npy --method sinkhorn --temperature 0.05 --json"))
    assert pairs["target"] == match(QUERIES, STORED, Sinkhorn(0.05)).target.tolist()
    right = pytest.approx((EXPECTED.argmax(axis=1) == np.arange(30)).mean())
    assert (
        json.loads(run("evaluate fitted q.npy gold.npy --json"))["metrics"]["recall@1"]["method"]
        == right
    )
    assert "Gini" in run("diagnose fitted q.npy --plot hubs.png")
    assert Path("hubs.png").read_bytes().startswith(b"\x89PNG")
    run("tune v.npy q.npy gold.npy --reference r.npy -o tuned.npz")
    with np.load("tuned.npz") as report:
        assert dict(report)["queries"] == 30
    assert json.loads(run("info fitted --json"))["vectors"] == 400


def test_demo(run):
    rows = [line.split() for line in run("demo").splitlines() if line.startswith(("Succ", "Recip"))]
    assert len(rows) == 6
    assert all(float(cosine) < float(csls) < float(ours) for _, cosine, csls, ours in rows)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("search nothing q.npy", "does not exist"),
        ("search fitted", "QUERIES"),
        ("search fitted q.npy -k 0", "at least 1"),
        ("search fitted narrow.npy", "5 dimensions"),
        ("search fitted pickled.npy", "pickled.npy is not a whole .npy"),
        ("search fitted cut.npy", "cut.npy is not a whole .npy"),
        ("search fitted text", "text is not a whole .npy"),
        ("search text q.npy --reference self", "text is not a"),
        ("search v.faiss q.npy", "--reference"),
        ("search fitted q.npy -o q.npy", "also an input"),
        ("search fitted q.npy -o link", "also an input"),
        ("diagnose fitted q.npy --plot link", "also an input"),
        ("fit v.npy --reference r.npy -o r.npy", "also an input"),
        ("fit v.npy --reference r.npy -o no/such", "folder"),
        ("fit fitted -o new --temperature 1", "--temperature does not apply to csls"),
        ("fit v.npy --reference r.npy -o new --neighbours 5", "goes with --method csls"),
        ("fit fitted -o new --clicks gold.npy", "clicks"),
        ("match q.npy v.npy --precision 0.9", "--labels"),
        ("fit fitted -o new --method best", "one of cosine, "),
        ("fit v.npy -o new", "--reference"),
        ("fit fitted -o new.npy", "name it new.csls"),
        ("search text text -o hits.xlsx", "one of .txt, "),
        ("search text text -o hits.csv --json", "--json does not go"),
        ("search text text -o hits.trec --scores cosine", "sort the run"),
        ("match text text -o pairs.trec", "cannot write pairs.trec"),
        ("diagnose text text --plot hubs.doc", "one of .png, "),
        ("fit v.npy --reference r.npy -o new --sidecar", "does not apply"),
        ("evaluate fitted q.npy q.npy", "integers"),
        ("frobnicate", "No such command"),
    ],
)
def test_a_mistake_gives_one_line(run, line, message):
    np.save("narrow", QUERIES[:, :5])
    np.save("pickled", np.array([{}]), allow_pickle=True)
    Path("cut.npy").write_bytes(Path("q.npy").read_bytes()[:-9])
    Path("text").write_text("0.1,0.2\n")
    Path("link").symlink_to("q.npy")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    (error,) = run(line, fails=True).splitlines()
    assert message in error
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_help_loads_no_numerical_library():
    command = [sys.executable, "-X", "importtime", "-m", "csls_rerank", "fit", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "--reference" in done.stdout
    assert "click" in done.stderr
    assert "numpy" not in done.stderr
    assert all(name in done.stdout for name in METHODS)


def test_refitting_keeps_the_method_and_takes_a_sidecar(run):
    run("fit v.faiss --reference r.npy --method sinkhorn --weight 0.5 --sidecar -o side")
    assert "--index" in run("fit side --reference q.npy -o new", fails=True)
    run("fit side --index v.faiss --reference q.npy --temperature 0.1 -o new")
    assert CSLSIndex.load("new").method == Sinkhorn(0.1, 0.5)
