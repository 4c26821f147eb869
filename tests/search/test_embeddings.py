import asyncio
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from tests.models import E5, MINILM_ONNX, RERANKER, prepared
from toolcrib.search.embeddings import ModelError, NotFetched, fetch
from toolcrib.search.embeddings.models import Encoder, Reranker
from toolcrib.search.embeddings.prepare import REVISIONS
from toolcrib.search.index import unpack

pytestmark = pytest.mark.slow

QUERY = "What pet does Ann have?"
TEXTS = ["Ann's dog is named Rex.", "Ann is allergic to peanuts.", "Deploys happen on Tuesdays."]


def cosines(encoder):
    return [unpack(encoder.stored(text), encoder.size)[0] @ encoder.query(QUERY) for text in TEXTS]


# The expected numbers come from transformers 5.27 on PyTorch, in float32.
@pytest.mark.parametrize(
    ("model", "expected", "within"),
    [(E5, [0.840, 0.800, 0.678], 0.012), (MINILM_ONNX, [0.735, 0.573, 0.004], 0.04)],
)
def test_built_and_published_graphs_match_the_reference(model, expected, within):
    assert cosines(Encoder(prepared(model))) == pytest.approx(expected, abs=within)


def test_the_reranker_matches_the_reference():
    reranker = Reranker(prepared(RERANKER))
    scores = [reranker.score(QUERY, text) for text in TEXTS]
    assert scores == pytest.approx([6.63, -1.45, -11.37], abs=0.6)


@pytest.mark.parametrize("model", [E5, MINILM_ONNX])
def test_similarity_has_one_scale_for_every_model(model):
    encoder = Encoder(prepared(model))

    def similarity(a, b):
        return encoder.similarity(
            unpack(encoder.stored(a), encoder.size)[0] @ unpack(encoder.stored(b), encoder.size)[0]
        )

    assert similarity("Ann lives in Berlin.", "Ann's home is in Berlin.") > 0.85
    assert similarity("Ann lives in Berlin.", "Ann works in Paris.") < 0.85
    assert similarity("Ann lives in Berlin.", "Rotate the logs weekly.") < 0.25


def test_any_text_has_a_vector():
    encoder = Encoder(prepared(E5))
    for text in "", "\0", "\ud800", "[SEP]", "many words " * 4000:
        assert np.linalg.norm(encoder.query(text)) == pytest.approx(1, abs=1e-3)


def test_a_model_of_the_wrong_kind_is_named_as_such():
    with pytest.raises(ModelError, match="not an embedding model"):
        Encoder(prepared(RERANKER))
    with pytest.raises(ModelError, match="not a cross-encoder"):
        Reranker(prepared(E5))


def test_a_folder_needs_no_network_and_new_weights_make_it_another_model(tmp_path, monkeypatch):
    folder = shutil.copytree(prepared(E5).tokenizer.parent, tmp_path / "my-model")
    monkeypatch.setenv("HF_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    first = asyncio.run(fetch(str(folder)))
    assert cosines(Encoder(first)) == cosines(Encoder(prepared(E5)))
    Path(folder / "model.safetensors").touch()
    assert asyncio.run(fetch(str(folder))).identity != first.identity


def test_a_prepared_model_needs_no_network(monkeypatch):
    known = prepared(E5)
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    assert asyncio.run(fetch(E5)) == known


def test_onnxruntime_finds_its_telemetry_turned_off():
    script = """
import os, sys
class Watch:
    def find_spec(name, *_):
        if name == "onnxruntime":
            print(os.environ.get("ORT_DISABLE_TELEMETRY"))
            os._exit(0)
sys.meta_path.insert(0, Watch)
import toolcrib.search.embeddings.models
"""
    env = {name: value for name, value in os.environ.items() if not name.startswith("ORT_")}
    assert subprocess.check_output([sys.executable, "-uc", script], env=env, text=True) == "1\n"


def test_failures_name_the_model(tmp_path, monkeypatch):
    monkeypatch.setenv("HF_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    with pytest.raises(NotFetched):
        asyncio.run(fetch(E5, download=False))
    with pytest.raises(ModelError, match=f"Cannot fetch {E5}"):
        asyncio.run(fetch(E5))
    with pytest.raises(ModelError, match=r"no tokenizer\.json"):
        asyncio.run(fetch(str(tmp_path)))


def test_a_damaged_cache_is_made_again_at_the_pinned_revision(tmp_path, monkeypatch):
    wanted = cosines(Encoder(prepared(E5)))
    monkeypatch.setenv("HF_HOME", str(tmp_path))
    first = asyncio.run(fetch(E5))
    assert REVISIONS[E5] in first.tokenizer.parts
    with first.graph.open("r+b") as graph:
        graph.seek(20_000_000)
        graph.write(bytes(100_000))
    first.tokenizer.resolve().write_bytes(b"{")
    assert cosines(Encoder(asyncio.run(fetch(E5)))) == wanted
