"""Turns a hub name or a folder into files that onnxruntime runs, in the Hugging Face cache."""

import hashlib
import json
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from filelock import FileLock
from huggingface_hub import cached_assets_path, snapshot_download

from toolcrib.core.files import write_atomically
from toolcrib.search.embeddings import ModelError, NotFetched, Prepared

FORMAT = "1"
"""Raise this when the built graph changes, so that caches are made again."""
SMALL_FILES = ["config*.json", "sentence_bert_config.json", "tokenizer.json", "1_Pooling/*", "*.md"]
GRAPHS = ["onnx/model_quantized.onnx", "onnx/model.onnx", "model_quantized.onnx", "model.onnx"]
MAX_TOKENS = 512


def prepare(source: str, *, download: bool = True) -> Prepared:
    """What was prepared once is used from then on, with no request to the hub."""

    def files(patterns: list[str]) -> Path:
        if Path(source).is_absolute():
            return Path(source)
        if not download:
            raise NotFetched(source)
        return Path(snapshot_download(source, allow_patterns=patterns))

    try:
        cache = cached_assets_path("toolcrib", namespace=FORMAT, subfolder=_identity(source))
        if known := _recorded(cache):
            return known
        with FileLock(cache / "lock"):
            made = _recorded(cache) or _make(source, files, cache)
            write_atomically(cache / "prepared.json", made.model_dump_json().encode())
            return made
    except ModelError:
        raise
    except Exception as error:  # the hub, the network, the disk and each file format have their own
        reason = str(error).strip().partition("\n")[0][:200]
        raise ModelError(f"Cannot fetch {source}: {type(error).__name__}: {reason}") from error


def _identity(source: str) -> str:
    folder = Path(source)
    if not folder.is_absolute():
        return source
    weights = sorted([*folder.glob("*.safetensors"), *folder.glob("**/*.onnx")])
    stamp = repr([(str(file), file.stat().st_size, file.stat().st_mtime) for file in weights])
    return f"{folder.name[:100]}@{hashlib.sha256(stamp.encode()).hexdigest()[:12]}"


def _recorded(cache: Path) -> Prepared | None:
    with suppress(OSError, ValueError):
        known = Prepared.model_validate_json((cache / "prepared.json").read_bytes())
        if known.graph.is_file() and known.tokenizer.is_file():
            return known
    return None


def _make(source: str, files: Callable[[list[str]], Path], cache: Path) -> Prepared:
    folder = files(SMALL_FILES)
    if not (folder / "tokenizer.json").is_file():
        raise ModelError(f"{source} is not a model: it has no tokenizer.json.")
    config = _json(folder / "config.json")
    limits = (
        _json(folder / "sentence_bert_config.json").get("max_seq_length"),
        config.get("max_position_embeddings"),
        MAX_TOKENS,
    )
    first = _json(folder / "1_Pooling/config.json").get("pooling_mode_cls_token")
    query_prefix, passage_prefix = _prefixes(source, folder)
    return Prepared(
        identity=_identity(source),
        graph=_graph(source, files, config, cache),
        tokenizer=folder / "tokenizer.json",
        max_tokens=min(filter(None, limits)),
        pooling="first" if first else "mean",
        query_prefix=query_prefix,
        passage_prefix=passage_prefix,
    )


def _graph(
    source: str, files: Callable[[list[str]], Path], config: dict[str, Any], cache: Path
) -> Path:
    from toolcrib.search.embeddings import bert

    # Ours comes first: a published graph is often float32, at thrice the memory.
    if bert.can_build(config):
        checkpoint = files(["model.safetensors"]) / "model.safetensors"
        if checkpoint.is_file():
            write_atomically(cache / "model.onnx", bert.build(checkpoint, config))
            return cache / "model.onnx"
    for name in GRAPHS:
        if (graph := files([name, f"{name}_data"]) / name).is_file():
            return graph
    raise ModelError(f"{source} has neither onnx/model.onnx nor a BERT model.safetensors.")


def _prefixes(source: str, folder: Path) -> tuple[str, str]:
    prompts = _json(folder / "config_sentence_transformers.json").get("prompts") or {}
    if any(prompts.values()):
        return prompts.get("query", ""), prompts.get("document") or prompts.get("passage", "")
    # The E5 family needs these, and says so only in its name and its model card.
    card = (folder / "README.md").read_bytes() if (folder / "README.md").is_file() else b""
    if "e5" in Path(source).name.lower().split("-") or b'"passage: "' in card:
        return "query: ", "passage: "
    return "", ""


def _json(file: Path) -> dict[str, Any]:
    return dict(json.loads(file.read_bytes())) if file.is_file() else {}


if __name__ == "__main__":
    try:
        print(prepare(sys.argv[1], download="--offline" not in sys.argv[2:]).model_dump_json())
    except NotFetched:
        sys.exit(NotFetched.exit_status)
    except ModelError as error:
        sys.exit(f"\n{error}")
