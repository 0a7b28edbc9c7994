"""Real indexes of every supported type, and data to put in them."""

import re
from dataclasses import dataclass

import faiss
import hnswlib
import numpy as np
import pytest

D = 32
OLD_FASTSCAN = not hasattr(faiss.BlockInvertedLists, "remove_ids")  # FAISS 1.8


def clustered(count, seed, d=D, shift=0.5):
    """Unit vectors that lie near a few dimensions and share a direction, so that hubs form."""
    basis = np.random.default_rng(99).standard_normal((9, d))
    random = np.random.default_rng(seed)
    vectors = random.standard_normal((count, 8)) @ basis[:8] + 3 * shift * basis[8]
    vectors += 0.5 * random.standard_normal((count, d))
    return (vectors / np.linalg.norm(vectors, axis=1, keepdims=True)).astype(np.float32)


def from_faiss(name):
    """Skips the test where FAISS is too old to have it."""
    if not hasattr(faiss, name):
        pytest.skip(f"FAISS {faiss.__version__} has no {name}")
    return getattr(faiss, name)


def can_change(factory):
    return not (OLD_FASTSCAN and re.search(r"IVF.*x4fs", factory))


def usearch_class():
    return pytest.importorskip("usearch.index").Index


def is_usearch(index):
    return type(index).__module__ == "usearch.index"


def faiss_index(factory, vectors, metric="ip", ids=None, nprobe=None):
    if "RaBitQ" in factory:
        from_faiss("IndexRaBitQ")
    if OLD_FASTSCAN and re.search(r"IDMap.*RFlat|fs_64", factory):
        pytest.skip(f"FAISS {faiss.__version__} cannot fill or search {factory}")
    kind = faiss.METRIC_INNER_PRODUCT if metric == "ip" else faiss.METRIC_L2
    d = vectors.shape[1]
    # "np" skips polysemous training, which takes seconds and changes no distance.
    index = faiss.index_factory(d, re.sub(r"(PQ\d+x4)\b", r"\1np", factory), kind)
    if factory.startswith("OPQ"):  # its full training takes seconds
        rotation = faiss.downcast_VectorTransform(index.chain.at(0))
        rotation.niter = rotation.niter_pq_0 = 1
    if not index.is_trained:
        index.train(vectors if len(vectors) >= 300 else clustered(700, 7, d))
    if len(vectors) and ids is None:  # FastScan crashes on an empty add
        index.add(vectors)
    elif len(vectors):
        index.add_with_ids(vectors, ids)
    if (ivf := faiss.try_extract_index_ivf(index)) is not None:
        ivf.nprobe = nprobe or ivf.nlist
    return index


def hnswlib_index(space, vectors, ids=None, **options):
    index = hnswlib.Index(space, vectors.shape[1])
    index.init_index(max(len(vectors), 1), **options)
    if len(vectors):
        index.add_items(vectors, ids, num_threads=1)
    return index


@dataclass(frozen=True)
class Kind:
    spec: str
    metric: str = "ip"
    sparse_ids: bool = False
    originals: bool = False
    exact: bool = True  # whether the scores are true CSLS scores
    writable: bool = True

    def __str__(self):
        return f"{self.spec}-{self.metric}" + "-ids" * self.sparse_ids + "-vectors" * self.originals

    def ids(self, count):
        return 5000 + 3 * np.arange(count)[::-1] if self.sparse_ids else np.arange(count)

    def make(self, vectors, folder=None):
        if self.writable and not can_change(self.spec):
            pytest.skip(f"FAISS {faiss.__version__} cannot change {self.spec}")
        ids = self.ids(len(vectors))
        family, _, variant = self.spec.partition(":")
        if family == "hnswlib":
            return hnswlib_index(self.metric, vectors, ids, allow_replace_deleted=bool(variant))
        if family == "usearch":
            dtype = "f32" if variant == "view" else variant
            index = usearch_class()(ndim=vectors.shape[1], metric=self.metric, dtype=dtype)
            if len(ids):
                index.add(ids, vectors, threads=1)
            return self.reloaded(index, folder, view=True) if variant == "view" else index
        if family == "scann":
            scann = pytest.importorskip("scann")
            builder = scann.scann_ops_pybind.builder(vectors, 10, "dot_product")
            return builder.tree(8, 8, len(vectors)).score_ah(2).reorder(20).build()
        index = faiss_index(family, vectors, self.metric, ids if self.sparse_ids else None)
        if variant in ("Array", "Hashtable"):
            index.set_direct_map_type(getattr(faiss.DirectMap, variant))
        elif variant:
            return self.reloaded(index, folder, flag=from_faiss(f"IO_FLAG_{variant}"))
        return index

    def reloaded(self, index, folder, flag=0, view=False):
        """Through the engine's own file."""
        path = str(folder / f"engine{len(list(folder.iterdir()))}")
        if isinstance(index, faiss.Index):
            if self.spec.endswith(":MMAP") and not flag:
                return faiss.read_index(str(folder / "engine0"), faiss.IO_FLAG_MMAP)
            faiss.write_index(index, path)
            return faiss.read_index(path, flag)
        if isinstance(index, hnswlib.Index):
            index.save_index(path)
            loaded = hnswlib.Index(index.space, index.dim)
            loaded.load_index(path)
            return loaded
        if is_usearch(index):
            index.save(path)
            return index.restore(path, view=view)
        import scann

        (folder / path).mkdir()
        index.serialize(path)
        return scann.scann_ops_pybind.load_searcher(path)


def engine_bytes(index):
    if isinstance(index, faiss.Index):
        return faiss.serialize_index(index).tobytes()
    if isinstance(index, hnswlib.Index):
        return {key: np.asarray(value).tobytes() for key, value in index.__getstate__()[0].items()}
    if is_usearch(index):
        return bytes(index.save()), index.expansion_search
    return index.size(), index.config()


COMPRESSED = [
    "SQ8", "PQ16x4", "PQ16x4fs", "RaBitQ", "RaBitQfs",
    "IVF8,SQ8", "IVF8,PQ16x4", "IVF8,PQ16x4fs", "IVF8,PQ16x4fsr", "IVF8,RaBitQ",
    "HNSW16,SQ8", "HNSW16,PQ16x4", "HNSW16,RaBitQ", "OPQ16,IVF8,PQ16x4", "PQ16x4,Refine(SQ8)",
]  # fmt: skip
KINDS = [
    *(Kind(spec, metric) for spec in ("Flat", "HNSW16", "IVF8,Flat") for metric in ("ip", "l2")),
    *(Kind(spec, sparse_ids=True) for spec in ("IDMap,Flat", "IDMap2,Flat", "IDMap,HNSW16")),
    *(Kind(f"{outer}IVF8,Flat", sparse_ids=True) for outer in ("", "IDMap,", "IDMap2,")),
    Kind("IVF8_HNSW4,Flat", "l2"),
    Kind("IVF8,Flat:Array"),
    Kind("IVF8,Flat:Hashtable", sparse_ids=True),
    Kind("L2norm,Flat"),
    Kind("IDMap,L2norm,HNSW16", "l2", sparse_ids=True),
    Kind("RR32,Flat", "l2"),
    Kind("PQ16x4fs,RFlat", "l2"),
    Kind("HNSW16,SQ8,RFlat"),
    Kind("IDMap,PCA16,IVF8,PQ8x4,RFlat", "l2", sparse_ids=True),
    *(Kind(f"{spec}:MMAP_IFC", writable=False) for spec in ("Flat", "HNSW16", "IVF8,Flat")),
    Kind("IVF8,Flat:MMAP", sparse_ids=True, writable=False),
    *(Kind(spec, "l2", originals=True, writable=can_change(spec)) for spec in COMPRESSED),
    *(Kind(spec, "l2", exact=False, writable=can_change(spec)) for spec in COMPRESSED),
    *(Kind(spec, exact=False) for spec in ("SQ8", "IVF8,PQ16x4", "RaBitQ")),
    Kind("IDMap,PQ16x4fs", sparse_ids=True, originals=True),
    Kind("IVF8,PQ16x4", sparse_ids=True, originals=True),
    *(
        Kind(spec, "l2", originals=True)
        for spec in ("PCA16,Flat", "PCAW16,HNSW16", "IVF8,RaBitQfs")
    ),
    *(Kind("hnswlib", space, sparse_ids=space != "ip") for space in ("cosine", "ip", "l2")),
    Kind("hnswlib:replaces", "cosine"),
    *(Kind("usearch:f32", metric, sparse_ids=True) for metric in ("cos", "ip", "l2sq")),
    Kind("usearch:bf16", "cos", exact=False),
    Kind("usearch:i8", "cos", exact=False),
    Kind("usearch:i8", "cos", originals=True),
    Kind("usearch:view", "cos", writable=False),
    Kind("scann", originals=True, writable=False),
]
