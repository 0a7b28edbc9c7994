"""Texts to unit vectors with sentence-transformers, cached on disk."""

from __future__ import annotations

import hashlib
import json
import os
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

MINILM = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
DEFAULT_CACHE = Path.home() / ".cache" / "csls_rerank"
MAX_TOKENS = 128


@lru_cache(maxsize=1)
def load_model(name: str, bfloat16: bool = False) -> Any:
    """A plain transformer, such as multilingual BERT, is mean pooled."""
    try:
        import torch
        from sentence_transformers import SentenceTransformer
    except ImportError as error:
        raise ImportError('encoding text needs: pip install ".[encode]"') from error

    model = SentenceTransformer(name)
    model.max_seq_length = min(model.max_seq_length or MAX_TOKENS, MAX_TOKENS)
    return model.to(torch.bfloat16) if bfloat16 else model


def encode(
    texts: Sequence[str], model: str, cache: Path = DEFAULT_CACHE, bfloat16: bool = False
) -> np.ndarray:
    """One float32 unit vector per text. The cache is keyed by model, precision and texts."""
    key = hashlib.sha256(json.dumps([model, bfloat16, list(texts)]).encode()).hexdigest()
    path = cache / f"{Path(model).name}-{key[:20]}.npy"
    if path.exists():
        return np.load(path)

    # Equal texts must get equal vectors, whatever they are batched with.
    row_of = {text: row for row, text in enumerate(dict.fromkeys(texts))}
    encoded = load_model(model, bfloat16).encode(
        list(row_of), batch_size=64, convert_to_tensor=True
    )
    vectors = encoded.float().cpu().numpy()[[row_of[text] for text in texts]]
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)

    cache.mkdir(parents=True, exist_ok=True)
    partial = path.with_suffix(f".{os.getpid()}.npy")
    np.save(partial, vectors)
    partial.replace(path)
    return vectors
