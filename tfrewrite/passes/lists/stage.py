"""The passes of list lowering."""

from __future__ import annotations

import tensorflow as tf

from tfrewrite.ir import calls, clones
from tfrewrite.ir.builder import Builder
from tfrewrite.ir.graph import Body
from tfrewrite.ir.module import Module
from tfrewrite.passes.context import Context
from tfrewrite.passes.lists.families import Family, find_families, lowerable_families
from tfrewrite.passes.lists.lowering import lower_families
from tfrewrite.passes.lists.order import ALLOCATING_OPS
from tfrewrite.passes.lists.planner import row_dims

_XLA_ATTRS = ("_XlaMustCompile", "_noinline")
_FUSION_ATTRS = ("api_implements", "api_preferred_device")


def drop_fusion_marks(module: Module, context: Context) -> bool:
    """Drops Keras 2's `api_implements`, or the converter would put a fused op there whatever the function does."""
    marked = [(node, body) for node in module.walk() for body in node.bodies if body.has_attr("api_implements")]
    for node, body in marked:
        if not context.options.keep_lstm_fusion:
            body.dropped_attrs.update(_FUSION_ATTRS)
            for attr in _FUSION_ATTRS:
                node.drop_attr(attr)
        elif body.proto.attr["api_implements"].s.startswith(b"lstm"):
            module.notes.warn(
                "The converter may fuse an LSTM (--keep_lstm_fusion). The fused op keeps its state between "
                "calls and clips its cells at 10, so its answers can differ from the model's."
            )
    return bool(marked) and not context.options.keep_lstm_fusion


def inline_calls_with_lists(module: Module, context: Context) -> bool:
    """Inlines each call that holds or passes a list, so that a list and its loop are seen together."""
    crossed = [node for node in module.editable() if calls.is_call(node) and calls.carries(node, tf.variant)]
    for node in reversed(crossed):  # inner ones first, since inlining copies them
        clones.inline(node, node.bodies[0])
    return bool(crossed)


def decide_lists(module: Module, context: Context) -> bool:
    """Notes which lists will be lowered and which are refused, while they are still the user's own nodes."""
    families, needed = find_families(module), set(module.walk())
    for family in families:
        if not family.refusal:
            module.notes.count(n for n in family.nodes if n.op.startswith(("TensorList", "Empty", "Optional")))
            for node in family.nodes:
                _drop_xla_mark(node.body)
        elif family.is_list and needed.intersection(family.nodes):
            module.notes.refused.append(family.refusal)
            if context.options.allow_tensorlist_pass_through:
                module.notes.warn(f"The list at {family.refusal.origin} stays: {family.refusal.reason}.")
                _refine_element_shapes(module, family)
    return bool(families)


def lower_lists(module: Module, context: Context) -> bool:
    """Replaces each list by plain tensors.

    Before: list = reserve(n); for i: list[i] = f(i); y = stack(list)
    After:  y = Fill([n, ...], 0); for i: y = XlaDynamicUpdateSlice(y, f(i)[None], [i, 0])
    """
    if families := lowerable_families(module):
        lower_families(
            module, families, context.options.enable_dynamic_update_slice and context.can.has("DYNAMIC_UPDATE_SLICE")
        )
        module.has_lowered_lists = True
    return bool(families)


def _drop_xla_mark(body: Body) -> None:
    """XLA would refuse the buffers whose size is found at run time, and the converter a call that it may not inline."""
    while body.owner is not None and not body.dropped_attrs.issuperset(_XLA_ATTRS):
        body.dropped_attrs.update(_XLA_ATTRS)
        for attr in _XLA_ATTRS:
            body.owner.drop_attr(attr)
        body = body.owner.body


def _refine_element_shapes(module: Module, family: Family) -> None:
    """A list that stays gets what is known of its rows, which may be all that another backend needs."""
    dims = row_dims(family)
    if dims is None or "TensorListElementShape" in family.ops or calls.nodes_in_frames(module.graph):
        return
    sizes = tuple(dim if isinstance(dim, int) else -1 for dim in dims)
    for node in family.nodes:
        place = 0 if node.op in ALLOCATING_OPS else 1 if node.op == "TensorListFromTensor" else None
        if place is not None and (shape := node.inputs[place]).fact.is_constant and shape.fact.items != sizes:
            node.set_input(place, Builder.replacing(module, node).constant(sizes, shape.dtype))
