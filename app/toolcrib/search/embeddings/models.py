"""Runs a prepared model. Calls block, hold no lock, and use one core each."""

import numpy as np
import onnxruntime
from tokenizers import Tokenizer, Truncation

from toolcrib.search.embeddings import ModelError, Prepared
from toolcrib.search.index import Floats
from toolcrib.search.passages import split

WHOLE_BYTES, PART_BYTES = 800, 400
"""A text of more UTF-8 bytes than the first is embedded in parts of at most the second."""
MOST_PARTS = 100

UNRELATED = (
    "The invoice is due at the end of the month.",
    "She keeps bees behind the old barn.",
    "Restart the server after changing the port.",
    "My brother is allergic to shellfish.",
    "Volcanoes form where plates meet.",
    "We lost the match in extra time.",
)


class _Model:
    def __init__(self, prepared: Prepared) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        # Both would keep, for good, the memory that the longest text took.
        options.enable_cpu_mem_arena = options.enable_mem_pattern = False
        self.prepared = prepared
        self._session = onnxruntime.InferenceSession(
            prepared.graph, options, providers=["CPUExecutionProvider"]
        )
        self._inputs = [each.name for each in self._session.get_inputs()]
        self._tokenizer = Tokenizer.from_file(prepared.tokenizer).compile()
        self._truncation = Truncation(prepared.max_tokens)

    def _run(self, *texts: str) -> Floats:
        """One sequence a run: int8 scales are set for each run, so a batch would blur its texts."""
        texts = tuple(text.encode(errors="replace").decode() for text in texts)
        tokens = self._tokenizer.encode(
            texts if len(texts) > 1 else texts[0], padding=None, truncation=self._truncation
        )
        known = {
            "input_ids": tokens.ids,
            "token_type_ids": tokens.type_ids,
            "attention_mask": tokens.attention_mask,
            "position_ids": range(len(tokens)),
        }
        feed = {name: np.array([known[name]], np.int64) for name in self._inputs}
        return np.asarray(self._session.run(None, feed)[0][0], np.float32)


class Encoder(_Model):
    """Maps a text to a vector of length 1."""

    def __init__(self, prepared: Prepared) -> None:
        super().__init__(prepared)
        samples = np.stack([self._passage(text) for text in UNRELATED])
        self.size: int = samples.shape[1]
        if self.size == 1:
            raise ModelError("It is a reranker, not an embedding model.")
        # English vocabularies hold 30,000 to 50,000 tokens.
        self._multilingual = self._tokenizer.get_vocab_size() > 100_000
        self._floor = float((samples @ samples.T)[np.triu_indices(len(samples), 1)].mean())

    def stored(self, text: str) -> bytes:
        """A text's vector as it is kept, followed by its parts' if it is long.

        One sentence is lost in a page's vector, or lies past what the model reads.
        """
        is_long = len(text.encode(errors="replace")) > WHOLE_BYTES
        parts = split(text, PART_BYTES)[:MOST_PARTS] if is_long else []
        rows = np.stack([self._passage(part) for part in parts or [text]])
        if len(rows) > 1:
            rows = np.vstack([(mean := rows.mean(axis=0)) / np.linalg.norm(mean), rows])
        return rows.astype("<f2").tobytes()  # finer than an int8 model's noise

    def query(self, text: str) -> Floats:
        return self._embed(self.prepared.query_prefix + text)

    def reads(self, term: str) -> bool:
        """Whether the term means something to the model, as numbers and foreign scripts do not."""
        return (term.isascii() or self._multilingual) and not any(map(str.isdigit, term))

    def similarity(self, cosines: Floats) -> Floats:
        """0 for unrelated texts and 1 for the same, in any model. E5's cosines start near 0.75."""
        return (cosines - self._floor) / (1 - self._floor)

    def _passage(self, text: str) -> Floats:
        return self._embed(self.prepared.passage_prefix + text)

    def _embed(self, text: str) -> Floats:
        vector = self._run(text)
        if vector.ndim == 2:
            vector = vector[0] if self.prepared.pooling == "first" else vector.mean(axis=0)
        return vector / np.float32(np.linalg.norm(vector))


class Reranker(_Model):
    """A cross-encoder: reads the query beside each text."""

    def __init__(self, prepared: Prepared) -> None:
        super().__init__(prepared)
        if self._run(*UNRELATED[:2]).size != 1:
            raise ModelError("It is not a cross-encoder: it gives no single score.")

    def score(self, query: str, text: str) -> float:
        return float(self._run(query, text).item())
