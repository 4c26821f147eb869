"""Builds an int8 ONNX graph from a BERT checkpoint, for models that publish no ONNX file.

The graph reads one sequence at a time, so it needs no padding and no attention mask.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper
from safetensors.numpy import load_file

CONTRIB = "com.microsoft"


def can_build(config: Mapping[str, Any]) -> bool:
    return (
        config.get("model_type") == "bert"
        and config.get("hidden_act", "gelu") == "gelu"
        and config.get("position_embedding_type", "absolute") == "absolute"
    )


def build(checkpoint: Path, config: Mapping[str, Any]) -> bytes:
    """A graph that gives each token's vector, or a cross-encoder's score if it has that head."""
    graph = _Graph(checkpoint, config)
    states = graph.embeddings()
    for layer in range(config["num_hidden_layers"]):
        states = graph.layer(states, f"encoder.layer.{layer}")
    output = graph.classifier(states) if "classifier.weight" in graph.weights else states
    inputs = [
        helper.make_tensor_value_info(name, TensorProto.INT64, [1, "tokens"])
        for name in ("input_ids", "token_type_ids", "position_ids")
    ]
    outputs = [helper.make_tensor_value_info(output, TensorProto.FLOAT, None)]
    model = helper.make_model(
        helper.make_graph(graph.nodes, "bert", inputs, outputs, graph.constants),
        opset_imports=[helper.make_opsetid("", 17), helper.make_opsetid(CONTRIB, 1)],
        ir_version=8,
    )
    return bytes(model.SerializeToString())


class _Graph:
    def __init__(self, checkpoint: Path, config: Mapping[str, Any]) -> None:
        self.config = config
        self.weights = {
            name.removeprefix("bert."): tensor.astype(np.float32, copy=False)
            for name, tensor in load_file(checkpoint).items()
        }
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[TensorProto] = []

    def embeddings(self) -> str:
        table, scales = _quantise(self.weights["embeddings.word_embeddings.weight"], 127)
        words = self.op("Cast", self.op("Gather", table, "input_ids"), to=TensorProto.FLOAT)
        total = self.op("Mul", words, self.op("Gather", scales[:, None], "input_ids"))
        for kind in ("token_type", "position"):
            rows = self.weights[f"embeddings.{kind}_embeddings.weight"]
            total = self.op("Add", total, self.op("Gather", rows, f"{kind}_ids"))
        return self.normalise(total, "embeddings")

    def layer(self, states: str, name: str) -> str:
        parts = (
            self.dense(states, f"{name}.attention.self.{p}") for p in ("query", "key", "value")
        )
        heads = self.config["num_attention_heads"]
        attended = self.op("MultiHeadAttention", *parts, domain=CONTRIB, num_heads=heads)
        states = self.residual(attended, states, f"{name}.attention.output")
        wide = self.op("Gelu", self.dense(states, f"{name}.intermediate.dense"), domain=CONTRIB)
        return self.residual(wide, states, f"{name}.output")

    def classifier(self, states: str) -> str:
        first = self.op("Gather", states, np.array(0), axis=1)
        return self.dense(self.op("Tanh", self.dense(first, "pooler.dense")), "classifier")

    def residual(self, change: str, states: str, name: str) -> str:
        return self.normalise(self.op("Add", self.dense(change, f"{name}.dense"), states), name)

    def normalise(self, states: str, name: str) -> str:
        scale, bias = (self.weights[f"{name}.LayerNorm.{part}"] for part in ("weight", "bias"))
        epsilon = self.config.get("layer_norm_eps", 1e-12)
        return self.op("LayerNormalization", states, scale, bias, epsilon=epsilon)

    def dense(self, states: str, name: str) -> str:
        # Seven bits: with eight, the sums overflow on x86 processors that lack VNNI.
        rows, scales = _quantise(self.weights[f"{name}.weight"], 63)
        bias = self.weights[f"{name}.bias"]
        return self.op("DynamicQuantizeMatMul", states, rows.T, scales, "", bias, domain=CONTRIB)

    def op(self, kind: str, *inputs: str | NDArray[Any], **attributes: Any) -> str:
        """Adds a node and returns its output's name. An array among the inputs is a constant."""
        names = [given if isinstance(given, str) else self.constant(given) for given in inputs]
        output = f"node{len(self.nodes)}"
        self.nodes.append(helper.make_node(kind, names, [output], **attributes))
        return output

    def constant(self, array: NDArray[Any]) -> str:
        name = f"constant{len(self.constants)}"
        self.constants.append(numpy_helper.from_array(array, name))
        return name


def _quantise(
    matrix: NDArray[np.float32], top: int
) -> tuple[NDArray[np.int8], NDArray[np.float32]]:
    """Whole numbers from -top to top, and the scale of each row."""
    scales = np.maximum(np.abs(matrix).max(axis=1), 1e-12) / top
    return np.rint(matrix / scales[:, None]).astype(np.int8), scales
