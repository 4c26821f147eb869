"""Turns a hub name or a folder into files that onnxruntime runs, in the Hugging Face cache."""

import hashlib
import json
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import onnx
from filelock import FileLock
from huggingface_hub import cached_assets_path, snapshot_download

from toolcrib.core.files import write_atomically
from toolcrib.search.embeddings import ModelError, NotFetched, Prepared, bert

FORMAT = "1"
"""Raise this when the built graph changes, so that caches are made again."""
SMALL_FILES = ["config*.json", "sentence_bert_config.json", "tokenizer.json", "1_Pooling/*", "*.md"]
GRAPHS = ["onnx/model_quantized.onnx", "onnx/model.onnx", "model_quantized.onnx", "model.onnx"]
WEIGHTS = "model.safetensors"
MAX_TOKENS = 512
REVISIONS = {"intfloat/e5-small-v2": "ffb93f3bd4047442299a41ebb6fa998a38507c52"}
"""The default is pinned: new weights under its name would not fit the stored vectors."""


def prepare(source: str, *, download: bool = True) -> Prepared:
    """What was prepared once is used while it is whole, with no request to the hub."""
    cache = cached_assets_path("toolcrib", namespace=FORMAT, subfolder=_identity(source))
    if known := _recorded(cache):
        return known
    with FileLock(cache / "lock"):
        if known := _recorded(cache):  # by another worker, meanwhile
            return known
        if not (download or Path(source).is_absolute()):
            raise NotFetched(source)
        try:
            made = _make(source, cache, again=False)
        except (ModelError, OSError):
            raise
        except Exception:  # A file in the hub's cache is damaged. Each format has its own error.
            made = _make(source, cache, again=True)
        made.checksum = _checksum(made)
        write_atomically(cache / "prepared.json", made.model_dump_json().encode())
        return made


def _identity(source: str) -> str:
    folder = Path(source)
    if not folder.is_absolute():
        return source
    weights = sorted([*folder.glob("*.safetensors"), *folder.glob("**/*.onnx")])
    stamp = repr([(str(file), file.stat().st_size, file.stat().st_mtime) for file in weights])
    return f"{folder.name[:100]}@{hashlib.sha256(stamp.encode()).hexdigest()[:12]}"


def _recorded(cache: Path) -> Prepared | None:
    with suppress(Exception):  # however it is damaged, it is made again
        known = Prepared.model_validate_json((cache / "prepared.json").read_bytes())
        if known.checksum == _checksum(known):
            return known
    return None


def _checksum(model: Prepared) -> str:
    sums = []
    for path in (model.graph, model.tokenizer):
        with path.open("rb") as file:
            sums.append(hashlib.file_digest(file, "sha256").hexdigest())
    return " ".join(sums)


def _make(source: str, cache: Path, *, again: bool) -> Prepared:
    def files(*patterns: str) -> Path:
        if Path(source).is_absolute():
            return Path(source)
        revision, wanted = REVISIONS.get(source), list(patterns)
        return Path(
            snapshot_download(
                source, revision=revision, allow_patterns=wanted, force_download=again
            )
        )

    folder = files(*SMALL_FILES)
    if not _json(folder / "tokenizer.json"):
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


def _graph(source: str, files: Callable[..., Path], config: dict[str, Any], cache: Path) -> Path:
    # Ours comes first: a published graph is often float32, at thrice the memory.
    if bert.can_build(config) and (weights := files(WEIGHTS) / WEIGHTS).is_file():
        write_atomically(cache / "model.onnx", bert.build(weights, config))
        return cache / "model.onnx"
    for name in GRAPHS:
        if (graph := files(name, f"{name}_data") / name).is_file():
            if not onnx.load(graph, load_external_data=False).graph.node:
                raise ValueError(f"{graph} is empty")
            return graph
    raise ModelError(f"{source} has neither onnx/model.onnx nor a BERT {WEIGHTS}.")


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
    except Exception as error:  # the hub, the disk and each file format have their own
        reason = str(error).strip().partition("\n")[0][:200]
        sys.exit(f"\nCannot fetch {sys.argv[1]}: {type(error).__name__}: {reason}")
