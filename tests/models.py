"""Real models from the Hugging Face hub. They are fetched once, into its cache."""

import asyncio
from functools import cache

from tests.harness import need
from toolcrib.search.embeddings import ModelError, fetch

E5 = "intfloat/e5-small-v2"
MINILM_ONNX = "Xenova/all-MiniLM-L6-v2"
MULTILINGUAL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
RERANKER = "cross-encoder/ms-marco-MiniLM-L6-v2"


@cache
def prepared(name):
    try:
        return asyncio.run(fetch(name))
    except ModelError as error:
        if not str(error).startswith("Cannot fetch"):
            raise
        need(False, f"the Hugging Face hub ({error})")


def using(name, **more):
    """Settings that name this model, once it is in the cache."""
    prepared(name)
    return {"tool_config": {"memory": {"embedding_model": name, **more}}}
