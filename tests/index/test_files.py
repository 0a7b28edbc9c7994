import io
import os
import pickle
import resource
import signal
import struct
import subprocess
import sys
from pathlib import Path

import faiss
import numpy as np
import oracle
import pytest
from engines import Kind, clustered, faiss_index, from_faiss, hnswlib_index
from plain import PlainIndex

from csls_rerank import CSLS, Correction, Cosine, CSLSIndex, InvertedSoftmax, Sinkhorn
from csls_rerank.correction import model

STORED, REFERENCE, QUERIES = clustered(600, 1), clustered(60, 2, shift=1), clustered(9, 3)
FIXTURES = Path(__file__).parents[1] / "fixtures"


def assert_same(a, b):
    for left, right in zip(a.search(QUERIES), b.search(QUERIES), strict=True):
        np.testing.assert_array_equal(left, right)


@pytest.mark.parametrize("name", ["hnsw", "hnswlib", "sq8"])
def test_version_1_files_open(name):
    """Each holds ids 100 to 159 less 105, fitted with CSLS(k=5) on the vectors beside it."""
    saved = np.load(FIXTURES / "v1-vectors.npz")
    index = CSLSIndex.load(FIXTURES / f"v1-{name}.csls")
    ids, stored = np.delete(np.arange(100, 160), 5), np.delete(saved["stored"], 5, axis=0)
    queries = saved["reference"][:6]
    expected = oracle.csls(queries, np.vstack([stored, queries[:1]]), saved["reference"], 5)
    assert index.add(queries[0]).tolist() == [160]
    oracle.assert_exact(index.search(queries, candidates=60), expected, [*ids, 160])


def test_version_1_pickles_open():
    """They name the class's module of the time, and hold a file as their state."""
    path = FIXTURES / "v1-flat.csls"
    state = pickle.dumps(path.read_bytes(), 3)[2:-1]
    index = pickle.loads(b"\x80\x03ccsls_rerank.index\nCSLSIndex\n)\x81" + state + b"b.")
    assert len(index) == 59 and index.info() == CSLSIndex.load(path).info()


@pytest.mark.parametrize("name", ["ivf", "idmap-ivf", "flat"])
def test_more_version_1_files_open_and_change(name, tmp_path):
    """As above, on the engines whose columns version 2 changed."""
    saved = np.load(FIXTURES / "v1-vectors.npz")
    index = CSLSIndex.load(FIXTURES / f"v1-{name}.csls")
    np.testing.assert_allclose(index.reconstruct([159, 100]), saved["stored"][[59, 0]], atol=1e-6)
    index.remove([100])
    index.refit()
    index.save(tmp_path / "index")
    rows, queries = np.delete(np.arange(60), [0, 5]), saved["reference"][:6]
    expected = oracle.csls(queries, saved["stored"][rows], saved["reference"], 5)
    found = CSLSIndex.load(tmp_path / "index").search(queries, candidates=60)
    oracle.assert_exact(found, expected, 100 + rows)


@pytest.mark.parametrize("kind", ["SQ8", "IVF4,PQ16x4fs", "hnsw", "hnswlib"])
def test_a_loaded_index_does_not_depend_on_its_file(tmp_path, kind):
    index = PlainIndex.build(STORED, REFERENCE, kind=kind)
    index.save(tmp_path / "index")
    loaded = CSLSIndex.load(tmp_path / "index", threads=1)
    with open(tmp_path / "index", "r+b") as file:
        file.write(bytes((tmp_path / "index").stat().st_size))
    assert_same(loaded, index)


def test_streams_that_cannot_seek():
    class Pipe:
        def __init__(self):
            self.content = b""

        def write(self, data):
            self.content += bytes(data)

        def read(self):
            return self.content

    index, pipe = PlainIndex.build(STORED, REFERENCE, kind="SQ8"), Pipe()
    index.save(pipe, attachments={"names": np.arange(3)})
    loaded = pickle.loads(pickle.dumps(CSLSIndex.load(pipe)))
    assert_same(loaded, index)
    assert loaded.attachments["names"].tolist() == [0, 1, 2]
    with pytest.raises(TypeError, match="binary mode"):
        index.save(io.StringIO())
    with pytest.raises(ValueError, match="needs a path"):
        CSLSIndex.load(pipe, mmap=True)


def test_a_graph_that_could_not_load_is_not_saved(tmp_path):
    engine = faiss_index("HNSW16", STORED)
    index = PlainIndex(engine, REFERENCE)
    index.save(tmp_path / "index")
    engine.hnsw.levels.push_back(1)  # as when the engine's own add runs out of memory
    for call in (lambda: index.save(tmp_path / "index"), index.refit):
        with pytest.raises(ValueError, match="rebuild"):
            call()
    assert len(CSLSIndex.load(tmp_path / "index")) == 600


@pytest.mark.parametrize(
    "method", [CSLS(3, 0.5), InvertedSoftmax(0.1), Sinkhorn(), Cosine()], ids=str
)
@pytest.mark.parametrize("reference", ["self", REFERENCE], ids=["self", "queries"])
def test_loading_never_refits(tmp_path, monkeypatch, method, reference):
    index = PlainIndex.build(STORED, reference, kind="hnsw", method=method, low_memory=True)
    index.remove([3])
    index.save(tmp_path / "ünï.csls")
    monkeypatch.delattr(model, "_nearest_means")
    monkeypatch.delattr("csls_rerank.search.searcher.calibrate")
    loaded = CSLSIndex.load(tmp_path / "ünï.csls")
    assert (loaded.method, loaded.info()) == (method, index.info())
    assert 3 not in loaded.search(STORED[3]).ids
    assert_same(loaded, index)


def test_hnswlib_keeps_its_ef(tmp_path):
    engine = hnswlib_index("cosine", STORED, M=3)
    index = PlainIndex(engine, REFERENCE)
    engine.set_ef(500)
    index.save(tmp_path / "index")
    loaded = CSLSIndex.load(tmp_path / "index")
    assert loaded.engine.ef == 500
    assert_same(loaded, index)


def test_a_sidecar_needs_its_index_and_leaves_its_file_alone(tmp_path):
    engine, own_file = faiss_index("Flat", STORED), tmp_path / "index.faiss"
    faiss.write_index(engine, str(own_file))
    index = PlainIndex(engine, REFERENCE)
    with pytest.raises(FileExistsError, match="only copy"):
        index.save(own_file, include_index=False)
    index.save(tmp_path / "sidecar", include_index=False)
    with pytest.raises(ValueError, match="pass the index"):
        CSLSIndex.load(tmp_path / "sidecar")
    changed = STORED.copy()
    changed[301] *= -1
    for other in (faiss_index("Flat", changed), hnswlib_index("ip", STORED)):
        with pytest.raises(ValueError, match="fitted on"):
            CSLSIndex.load(tmp_path / "sidecar", other)
    assert_same(CSLSIndex.load(tmp_path / "sidecar", faiss.read_index(str(own_file))), index)


def test_saving_over_a_mapped_file_destroys_nothing(tmp_path):
    path = tmp_path / "index"
    faiss.write_index(faiss_index("SQ8", STORED), str(path))
    np.save(tmp_path / "v.npy", STORED)
    vectors = np.load(tmp_path / "v.npy", mmap_mode="r")
    index = PlainIndex(
        faiss.read_index(str(path), from_faiss("IO_FLAG_MMAP_IFC")), REFERENCE, vectors=vectors
    )
    with pytest.raises(FileExistsError):
        index.save(tmp_path / "v.npy")
    index.save(path)
    loaded = CSLSIndex.load(path, mmap=True)  # its originals are mapped from `path`
    loaded.save(path)
    assert_same(loaded, index)
    assert_same(CSLSIndex.load(path), index)


def test_on_disk_lists_are_never_written(tmp_path):
    engine = faiss_index("IVF4,Flat", STORED[:0])
    lists = faiss.OnDiskInvertedLists(4, engine.code_size, str(tmp_path / "lists"))
    engine.replace_invlists(lists)
    engine.add(STORED)
    before = (tmp_path / "lists").read_bytes()
    index = PlainIndex(engine, REFERENCE)
    index.remove([0])
    expected = oracle.csls(QUERIES, STORED[1:], REFERENCE)
    oracle.assert_exact(index.search(QUERIES, candidates=300), expected, np.arange(1, 600))
    for include_index in (True, False):
        with pytest.raises((ValueError, FileExistsError)):
            index.save(tmp_path / "lists", include_index=include_index)
    assert (tmp_path / "lists").read_bytes() == before


def test_every_changed_byte_and_every_truncation_is_refused(tmp_path):
    path = tmp_path / "index"
    PlainIndex.build(STORED[:3, :4], REFERENCE[:12, :4]).save(path)
    whole = path.read_bytes()
    for place in range(len(whole)):
        for damaged in (
            whole[:place],
            whole[:place] + bytes([whole[place] ^ 1]) + whole[place + 1 :],
        ):
            path.write_bytes(damaged)
            with pytest.raises(ValueError, match=r"damaged|version"):
                CSLSIndex.load(path)


@pytest.mark.parametrize(
    ("offset", "value", "message"),
    [(8, 3, "version 3.*upgrade"), (16, 2**60, "damaged"), (24, 2**63, "damaged")],
)
def test_a_newer_or_impossible_header(tmp_path, offset, value, message):
    content = bytearray((FIXTURES / "v1-hnsw.csls").read_bytes())
    struct.pack_into("<Q", content, offset, value)
    (tmp_path / "index").write_bytes(content)
    with pytest.raises(ValueError, match=message):
        CSLSIndex.load(tmp_path / "index")


@pytest.mark.parametrize("kind", ["flat", "hnswlib"])
def test_a_failing_write_keeps_the_old_file(tmp_path, kind):
    old, new = (PlainIndex.build(rows, REFERENCE, kind=kind) for rows in (STORED[:20], STORED))
    old.save(tmp_path / "index")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (40_000, limits[1]))
    try:
        with pytest.raises(OSError, match="too large"):
            new.save(tmp_path / "index")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert os.listdir(tmp_path) == ["index"]
    assert_same(CSLSIndex.load(tmp_path / "index"), old)
    with pytest.raises(FileNotFoundError, match="missing"):
        new.save(tmp_path / "missing" / "index")


def test_saving_keeps_permissions_and_links(tmp_path):
    index = PlainIndex.build(STORED, REFERENCE)
    (tmp_path / "index").touch(0o600)
    (tmp_path / "link").symlink_to("index")
    index.save(tmp_path / "link")
    assert (tmp_path / "index").stat().st_mode & 0o777 == 0o600
    assert_same(CSLSIndex.load(tmp_path / "index"), index)


def test_a_hundred_kills_during_save(tmp_path):
    script = f"""
import os, random, time
import numpy as np
from csls_rerank import CSLSIndex
vectors = np.random.default_rng(0).standard_normal((9000, 64))
old, new = (CSLSIndex.build(vectors[:n], vectors[:20], threads=1) for n in (8000, 9000))
old.save("index")
random.seed(0)
for _ in range(100):
    started, tell = os.pipe()
    if not (child := os.fork()):
        os.write(tell, b"x")
        while True:
            new.save("index")
            old.save("index")
    os.read(started, 1)
    time.sleep(random.uniform(0.001, 0.03))
    os.kill(child, {signal.SIGKILL:d})
    assert os.waitpid(child, 0)[1] == {signal.SIGKILL:d}
    assert len(CSLSIndex.load("index")) in (8000, 9000)
"""
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "OMP_NUM_THREADS": "1"}
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, env=environment, check=True)
    assert len(list(tmp_path.glob(".index.*.tmp"))) > 10  # so the kills did land inside saves


@pytest.mark.parametrize("fault", ["many", "bfloat16"])
def test_attachments_that_could_not_be_loaded_leave_the_file_as_it_was(fault, tmp_path):
    if fault == "many":
        attachments = {f"{number:0200}": [1] for number in range(6000)}
    else:
        attachments = {"prices": np.ones(2, pytest.importorskip("ml_dtypes").bfloat16)}
    index = PlainIndex.build(STORED, REFERENCE)
    index.save(tmp_path / "index")
    with pytest.raises((ValueError, TypeError), match="attachment"):
        index.save(tmp_path / "index", attachments=attachments)
    assert_same(CSLSIndex.load(tmp_path / "index"), index)


@pytest.mark.parametrize("spec", ["usearch:view", "IVF8,Flat:MMAP_IFC"])
def test_compact_drops_tombstones_from_when_the_engine_was_mapped(spec, tmp_path):
    mapped = PlainIndex(Kind(spec, writable=False).make(STORED, tmp_path), REFERENCE)
    mapped.remove([3, 4])
    index = pickle.loads(pickle.dumps(mapped))
    index.compact()
    assert (len(index), index.info()["tombstones"]) == (598, 0)
    assert index.cosine_search(STORED[5]).ids[0, 0] == 5


def test_version_2_files_open():
    """Both hold the default method, fitted with clicks; the index has ids 100 to 159 less 105."""
    saved, then = (np.load(FIXTURES / name) for name in ("v1-vectors.npz", "v2-results.npz"))
    index, queries = CSLSIndex.load(FIXTURES / "v2-robust.csls"), saved["reference"][:6]
    assert (index.info()["clicks"], index.attachments["note"].tolist()) == (40, [7])
    np.testing.assert_allclose(index.search(queries, 5).scores, then["scores"], atol=1e-5)
    np.testing.assert_array_equal(index.search(queries, 5).ids, then["ids"])
    correction = Correction.load(FIXTURES / "v2-correction.csls")
    np.testing.assert_allclose(correction.queries(queries), then["mapped"], atol=1e-5)
    found = correction.penalties(saved["stored"][index.ids - 100], index.ids)
    np.testing.assert_allclose(found, index.penalties(index.ids), atol=1e-5)
    index.refit()
    assert index.info()["clicks"] == 40
