"""Texts to unit vectors with sentence-transformers, cached on disk."""

from __future__ import annotations

import hashlib
import json
import os
from collections import defaultdict
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

MINILM = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
DEFAULT_CACHE = Path.home() / ".cache" / "csls_rerank"
MAX_TOKENS = 128
_BATCH_TOKENS = 1024


@lru_cache(maxsize=1)
def load_model(name: str, bfloat16: bool = False, max_tokens: int = MAX_TOKENS) -> Any:
    """A plain transformer, such as multilingual BERT, is mean pooled."""
    try:
        import torch
        from sentence_transformers import SentenceTransformer
    except ImportError as error:
        raise ImportError('encoding text needs: pip install ".[encode]"') from error

    model = SentenceTransformer(name)
    model.max_seq_length = min(model.max_seq_length or max_tokens, max_tokens)
    return model.to(torch.bfloat16) if bfloat16 else model


def _encode_distinct(texts: list[str], model: Any) -> dict[str, np.ndarray]:
    """Batches texts of equal token count, since padding would be a third of the work."""
    tokens = model.tokenizer(texts, truncation=True, max_length=model.max_seq_length)["input_ids"]
    groups = defaultdict(list)
    for text, ids in zip(texts, tokens, strict=True):
        groups[len(ids)].append(text)
    encoded: dict[str, np.ndarray] = {}
    for length, group in groups.items():
        batch = max(_BATCH_TOKENS // length, 1)
        rows = model.encode(group, batch_size=batch, convert_to_tensor=True)
        encoded.update(zip(group, rows.float().cpu().numpy(), strict=True))
    return encoded


def encode(
    texts: Sequence[str], model: str, cache: Path = DEFAULT_CACHE, bfloat16: bool = False,
    max_tokens: int = MAX_TOKENS,
) -> np.ndarray:  # fmt: skip
    """One float32 unit vector per text. The cache is keyed by all that decides the vectors."""
    key = hashlib.sha256(json.dumps([model, bfloat16, list(texts)]).encode()).hexdigest()
    path = cache / f"{Path(model).name}-{key[:20]}-{max_tokens}.npy"
    if path.exists():
        return np.load(path)

    # Equal texts must get equal vectors, whatever they are batched with.
    encoded = _encode_distinct(list(dict.fromkeys(texts)), load_model(model, bfloat16, max_tokens))
    vectors = np.stack([encoded[text] for text in texts])
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)

    cache.mkdir(parents=True, exist_ok=True)
    partial = path.with_suffix(f".{os.getpid()}.npy")
    np.save(partial, vectors)
    partial.replace(path)
    return vectors
