"""Makes an input of each feature that a model parses out of serialized tf.Examples."""

from __future__ import annotations

import math
from collections.abc import Iterator

import tensorflow as tf

from tfrewrite.ir.builder import Builder
from tfrewrite.ir.facts import Fact
from tfrewrite.ir.graph import Node, Value, legal_name
from tfrewrite.ir.module import Module
from tfrewrite.support.diagnostics import ModelError

PARSERS = ("ParseExampleV2", "ParseExample", "ParseSingleExample")
_PADDING = {tf.string: "", tf.int64: -1, tf.float32: math.nan}
"""What fills up a feature that has any number of values. For text and ids, feature columns skip the same."""


def replace_parsers(module: Module, nodes: list[Node]) -> tuple[dict[str, Value], list[Value]]:
    """Returns the new inputs by name, and the inputs that were parsed.

    Before: age, ids = ParseExampleV2(examples)
    After:  age = Placeholder([?, 1]); ids = the sparse form of Placeholder([?, ?])
    """
    parsers = [node for node in nodes if node.op in PARSERS and _origin_of(node.inputs[0]).node.op == "Placeholder"]
    if not parsers:
        raise ModelError("--example_features: the model parses no input as tf.Examples.")
    inputs: dict[str, Value] = {}
    for node in parsers:
        b = Builder(module, module.graph, node.name, node.origin)
        batch = () if node.op == "ParseSingleExample" or node.inputs[0].rank == 0 else (None,)
        for kind, name, shape, outputs in _features(node):
            if not any(each.users for each in outputs):
                continue
            if name not in inputs:
                dtype = outputs[1 if kind == "sparse" else 0].dtype
                inputs[name] = new = b.op("Placeholder", dtype=dtype, shape=(shape := (*batch, *shape)))
                new.declared, new.fact = shape, Fact(shape)
                module.graph.rename(inputs[name].node, module.graph.unique_name(legal_name(name)))
            made = [inputs[name]] if kind == "dense" else _unpadded(b, inputs[name], kind, outputs)
            for old, new in zip(outputs, made):
                old.replace_with(new)
        for user in list(node.control_users):
            user.drop_control(node)
    return inputs, [_origin_of(node.inputs[0]) for node in parsers]


def _origin_of(value: Value) -> Value:
    is_moved = value.node.op in ("Identity", "Reshape", "ExpandDims", "Squeeze")
    return _origin_of(value.node.inputs[0]) if is_moved else value


def _features(node: Node) -> Iterator[tuple[str, str, tuple[int | None, ...], list[Value]]]:
    """Each one's kind, its name, its shape in one example, and the node's outputs for it."""
    count, shapes, outputs = len(node.attr("sparse_types")), node.attr("dense_shapes"), node.outputs
    if node.op == "ParseSingleExample":
        names = [*node.attr("sparse_keys"), *node.attr("dense_keys")]
    else:
        keys = node.inputs[2:5] if node.op == "ParseExampleV2" else node.inputs[2 : 2 + count + len(shapes)]
        if any(each.source().node.op != "Const" for each in keys):
            raise ModelError(f"--example_features: {node.origin} computes the names of its features.")
        texts = (tf.make_ndarray(each.source().node.attr("value")).flat for each in keys)
        names = [name.decode(errors="replace") for each in texts for name in each]
    for place, name in enumerate(names):
        if place < count:
            yield "sparse", name, (None,), outputs[place : 3 * count : count]
        elif place < count + len(shapes):
            yield "dense", name, shapes[place - count], [outputs[2 * count + place]]
        else:
            yield "ragged", name, (None,), outputs[2 * count + place :: len(names) - count - len(shapes)]


def _unpadded(b: Builder, padded: Value, kind: str, outputs: list[Value]) -> list[Value]:
    if padded.dtype.is_floating:
        is_there = b.op("LogicalNot", b.op("IsNan", padded))
    else:
        is_there = b.op("NotEqual", padded, _PADDING[padded.dtype])
    places = b.op("Where", is_there)
    values, ones = b.op("GatherNd", padded, places), b.cast(is_there, tf.int32)
    if kind == "ragged":
        counts = b.reshape(b.op("Sum", ones, -1), [-1])
        return [values, b.cast(b.concat([[0], b.op("Cumsum", counts, 0)]), outputs[1].dtype)]
    reach = b.mul(ones, b.add(b.range(b.dim(padded, len(padded.shape or ()) - 1)), 1))
    width = b.op("Max", b.concat([b.reshape(reach, [-1]), [0]]), 0)
    return [places, values, b.cast(b.tensor([*b.dims(padded)[:-1], width]), tf.int64)]
