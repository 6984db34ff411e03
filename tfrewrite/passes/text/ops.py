"""What becomes of one op that reads or makes strings."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from tfrewrite.ir import traits
from tfrewrite.ir.analysis import tables
from tfrewrite.ir.graph import Node, Value
from tfrewrite.passes.repairs.repair_builder import grouped_inputs
from tfrewrite.passes.repairs.rules import tables as table_rules
from tfrewrite.passes.text.rules import RULES
from tfrewrite.passes.text.rules.hashes import fingerprints
from tfrewrite.passes.text.text_builder import TextBuilder, keywords_of
from tfrewrite.passes.text.values import Text, packed, shaped
from tfrewrite.passes.text.vocabulary import Vocabulary
from tfrewrite.support import tf_private
from tfrewrite.support.diagnostics import Declined

_RESHAPING = (*traits.PASS_THROUGH, "EnsureShape", "PlaceholderWithDefault", "Reshape", "Squeeze", "ExpandDims")
_MEASURING = ("Shape", "ShapeN", "Size", "Rank")
_MOVING = (
    *("Gather", "GatherV2", "GatherNd", "Slice", "StridedSlice", "Split", "SplitV", "Unpack", "DynamicPartition"),
    *("Concat", "ConcatV2", "Pack", "DynamicStitch", "ParallelDynamicStitch", "Select", "SelectV2"),
    *("Tile", "BroadcastTo", "Fill", "ZerosLike", "OneHot", "Pad", "PadV2", "MirrorPad"),
    *("Transpose", "Reverse", "ReverseV2", "ReverseSequence", "Roll"),
    *("TensorScatterUpdate", "TensorStridedSliceUpdate"),
    *("SparseToDense", "SparseFillEmptyRows", "SparseReorder", "SparseSlice", "SparseConcat", "SparseSplit"),
    *("RaggedGather", "RaggedTensorToTensor", "RaggedTensorToSparse"),
)
_LIST_OPS = (
    *("EmptyTensorList", "TensorListReserve", "TensorListFromTensor", "TensorListSplit", "TensorListScatter"),
    *("TensorListScatterV2", "TensorListScatterIntoExistingList", "TensorListSetItem", "TensorListPushBack"),
    *("TensorListGetItem", "TensorListPopBack", "TensorListGather", "TensorListStack", "TensorListConcat"),
    *("TensorListConcatV2", "TensorListLength", "TensorListElementShape", "TensorListResize"),
)
_COMPUTED = RULES.ops
_CROSSES = ("SparseCross", "RaggedCross")


def has_form(op: str) -> bool:
    return op in _COMPUTED or op in (*_RESHAPING, *_MEASURING, *_MOVING, *_LIST_OPS, *_CROSSES, *tables.FINDS)


class Ops:
    """`text_of` gives the Text of a string tensor or a list of them, and `constant` its strings or None."""

    def __init__(self, text_of: Callable[[Value], Text | None], constant: Callable[[Value], Any]) -> None:
        self._text_of, self._constant = text_of, constant
        self._vocabularies: dict[int, Vocabulary] = {}

    def lowered(self, t: TextBuilder, node: Node) -> list[Any]:
        """A Value or a Text for each output. Raises Declined."""
        if not has_form(node.op):
            raise Declined("it has no form on bytes")
        if node.op in _COMPUTED:
            return self._computed(t, node)
        if node.op in tables.FINDS:
            with t.b:
                return [self._found(t, *node.inputs)]
        return self._crossed(t, node) if node.op in _CROSSES else self._moved(t, node)

    def _operand(self, value: Value) -> Any:
        if value.dtype not in (tf.string, tf.variant):
            return value
        if (text := self._text_of(value)) is None:
            raise Declined("its list comes from an op that has no form on bytes")
        return text

    def _computed(self, t: TextBuilder, node: Node) -> list[Any]:
        rule = RULES.first_for(node.op)
        operands = grouped_inputs(node, tf_private.op_def(node.op))
        for place, name in rule.constants.items():
            if (array := self._constant(operands[place])) is None or np.size(array) != 1:
                raise Declined(f"its {name} is not constant")
            operands[place] = np.asarray(array, object).item()
        operands = tf.nest.map_structure(
            lambda each: self._operand(each) if isinstance(each, Value) else each, operands
        )
        given = {"op": node.op, "seconds": t.b.context.options.time_limit}
        keywords = {name: given[name] if name in given else _attr(node, name) for name in keywords_of(rule.apply)}
        return t.call(rule.apply, *operands, **keywords)

    def _moved(self, t: TextBuilder, node: Node) -> list[Any]:
        """The same op on the spans."""
        operands = list(map(self._operand, node.inputs))
        places = [place for place, each in enumerate(operands) if isinstance(each, Text)]
        texts = [operands[place] for place in places]
        if node.op in _LIST_OPS:  # a list keeps the bytes of what is written to it, and not all of that one's pool
            texts = [
                each if each.is_packed or each.spans.dtype == tf.variant else t.call(packed, each)[0] for each in texts
            ]
        if node.op not in _MEASURING:
            texts = t.merged(texts) if texts else [t.constant([])]
        for place, text in zip(places, texts):
            operands[place] = text.spans
        is_packed = node.op in _RESHAPING and texts[0].is_packed
        results = zip(node.outputs, t.b.like(node, operands, tf.string, tf.int64))
        return [
            Text(new, texts[0].pool, is_packed) if old.dtype in (tf.string, tf.variant) else new for old, new in results
        ]

    def _found(self, t: TextBuilder, handle: Value, wanted: Value, default: Value) -> Any:
        b, table = t.b, table_rules.contents(t.b, handle)
        if wanted.dtype == tf.string:
            if id(table) not in self._vocabularies:
                self._vocabularies[id(table)] = Vocabulary(table.keys)
            vocabulary = self._vocabularies[id(table)]
            (places,), values = t.call(vocabulary.places, self._operand(wanted)), table.values[vocabulary.order]
        else:
            places, values = table_rules.integer_places(b, table.keys, wanted), table.values
        if default.dtype != tf.string:
            return table_rules.numbers_at(b, values, places, default)
        words, missing = t.merged([t.constant(values), self._operand(default)])
        return Text(table_rules.numbers_at(b, b.known(words.spans), places, missing.spans), words.pool)

    def _crossed(self, t: TextBuilder, node: Node) -> list[Any]:
        """TensorFlow crosses the fingerprint of a string as it does an integer."""
        if not node.attr("hashed_output"):
            raise Declined("its crosses are strings, and only hashed ones have a form on bytes")

        def number(value: Value) -> Value:
            return t.call(_fingerprinted, self._operand(value))[0] if value.dtype == tf.string else value

        results = t.b.like(node, list(map(number, node.inputs)), tf.string, tf.int64)
        for attr in tf_private.op_def(node.op).attr:
            if attr.type == "list(type)":
                results[0].node.set_attr(attr.name, [tf.int64 if x == tf.string else x for x in node.attr(attr.name)])
        return results


def _fingerprinted(text: Text) -> Any:
    return shaped(fingerprints(text), text.spans)


def _attr(node: Node, name: str) -> Any:
    value = node.attr(name)
    return value.encode(errors="surrogateescape") if isinstance(value, str) else value
