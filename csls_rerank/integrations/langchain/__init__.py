"""A LangChain vector store that stands in for its FAISS store. See docs/langchain.md."""

try:
    import langchain_core  # noqa: F401
except ImportError as error:
    raise ImportError("this store needs LangChain: pip install 'csls-rerank[langchain]'") from error

from .store import CSLSVectorStore

__all__ = ["CSLSVectorStore"]
