"""A LlamaIndex vector store that stands in for its FAISS stores. See docs/llama-index.md."""

try:
    import llama_index.core  # noqa: F401
except ImportError as error:
    raise ImportError(
        "this store needs LlamaIndex: pip install 'csls-rerank[llama-index]'"
    ) from error

from .store import CSLSVectorStore

__all__ = ["CSLSVectorStore"]
