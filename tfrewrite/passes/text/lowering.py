"""Walks the model, and gives each string tensor and each list of strings a Text.

The new nodes, loop variables and results stand beside the old ones, which then go as dead code.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Any

import tensorflow as tf

from tfrewrite.ir import calls, clones
from tfrewrite.ir.analysis.constants import Folding
from tfrewrite.ir.analysis.variables import FrozenVariables
from tfrewrite.ir.facts import Fact, refine, refine_shape
from tfrewrite.ir.graph import Body, Node, Value
from tfrewrite.ir.module import Module
from tfrewrite.passes.cleanup.dead_code import remove_dead_code
from tfrewrite.passes.context import Context
from tfrewrite.passes.repairs.repair_builder import RepairBuilder
from tfrewrite.passes.repairs.repairer import record
from tfrewrite.passes.repairs.tracer import Tracer
from tfrewrite.passes.text import boundary
from tfrewrite.passes.text.ops import Ops
from tfrewrite.passes.text.text_builder import TextBuilder
from tfrewrite.passes.text.values import Text, packed
from tfrewrite.support.diagnostics import Declined, UnsupportedError

_ALIASES = ("Identity", "IdentityN")
_STAND_IN = "PlaceholderWithDefault"
"""Holds a string's place while the pass runs. Any op would do that has no effect and is never folded."""


class Lowering:
    def __init__(self, module: Module, context: Context, chosen: Collection[Value]) -> None:
        """`chosen` are the strings and lists to lower."""
        self._module, self._context, self._chosen = module, context, chosen
        self._nodes = {node for value in chosen for node in (value.node, *value.users)}
        self._nodes -= calls.nodes_in_frames(module.graph)
        frozen = FrozenVariables(module, context.checkpoint) if context.checkpoint else None
        self._folding, self._tracer = Folding(context.options.time_limit, frozen), Tracer(context)
        self._made_packed: dict[str, list[bool | None]] = {}
        self._texts: dict[Value, Text] = {}
        self._stand_ins: list[Node] = []
        self._kept: dict[Node, str] = {}
        self._ops = Ops(self.text_of, self._constant)

    def builder(self, node: Node, body: Body | None = None) -> TextBuilder:
        """For nodes that replace `node`, or with `body` for nodes there that wait for nothing."""
        b = RepairBuilder.at(self._module, node, self._folding, self._tracer, self._context)
        return TextBuilder(b if body is None else b.inside(body), self._made_packed)

    def lower(self, nodes: Sequence[Node]) -> None:
        for node in nodes:
            if node.bodies:
                self._lower_bodies(node)
            elif node in self._nodes:
                self._lower_op(node)

    def text_of(self, value: Value) -> Text | None:
        """None for a list that holds no strings, or that stays."""
        if value not in self._texts and (text := self._derived(value)):
            self._texts[value] = text
        return self._texts.get(value)

    def _derived(self, value: Value) -> Text | None:
        node, body = value.node, value.body
        named = body.owner if node is body.entry else node
        assert named is not None
        if node.op in _ALIASES:
            text = self.text_of(node.inputs[value.index])
            return text and text._replace(spans=_after(text.spans, node))
        if value.dtype == tf.string and (strings := self._constant(value)) is not None:
            return self.builder(named, body).constant(strings)
        if node is body.entry and calls.is_invariant(named, value.index):
            text = self.text_of(calls.operands(named)[value.index])
            return text and Text(calls.capture(body, text.spans), calls.capture(body, text.pool), text.is_packed)
        if calls.is_loop(node) and calls.is_invariant(node, value.index):
            return self.text_of(node.inputs[value.index])
        return self.builder(named, body).call(boundary.from_strings, value)[0] if value.dtype == tf.string else None

    def _lower_op(self, node: Node) -> None:
        strings = [value for value in (*node.inputs, *node.outputs) if value.dtype == tf.string]
        if node.op == "Assert":  # the strings are only its message
            message = self.builder(node, node.body).b.constant(b"", tf.string)
            node.set_inputs([message if x in strings and not self._is_constant(x) else x for x in node.inputs])
        elif node.op in _ALIASES:
            texts = (self.text_of(value) for value in node.outputs if value in self._chosen)
            if node.control_users and (made := [text.spans for text in texts if text]):
                _hand_over_waiters(node, [*made, *(value for value in node.inputs if value not in self._chosen)])
        elif node.outputs and all(value.dtype == tf.string and self._is_constant(value) for value in node.outputs):
            pass  # whoever reads it gets a constant
        elif strings or node.attr("element_dtype") == tf.string or any(map(self._is_text_list, node.inputs)):
            self._replace(node)

    def _constant(self, value: Value) -> Any:
        """Python's callers may pass another value to a function, so they keep the original."""
        strings, body = self._folding.likely.array(value), value.body
        while strings is not None and value.source().node.op != "Const" and body.owner:
            body.is_public, body = False, body.owner.body
        return strings

    def _is_constant(self, value: Value) -> bool:
        return self._folding.likely.includes(value)

    def _is_text_list(self, value: Value) -> bool:
        return value.dtype == tf.variant and self.text_of(value) is not None

    def _replace(self, node: Node) -> None:
        t = self.builder(node)
        try:
            results = self._ops.lowered(t, node)
        except Declined as reason:
            self._kept[node] = str(reason)
            return
        record(self._module, node, "computed on bytes")
        made = [self.put_in_place(old, new) for old, new in zip(node.outputs, results, strict=True)]
        _hand_over_waiters(node, made)
        if not any(value.users for value in node.outputs):  # a list's users are yet to be lowered
            node.body.remove(node)

    def put_in_place(self, old: Value, new: Any) -> Value:
        """`new` is a Value or a Text. Returns what now carries the value."""
        node = old.node
        value = _after(new.spans if isinstance(new, Text) else new, node)
        value.declared = refine_shape(value.declared, old.shape)
        value.fact = Fact(refine(old.fact.dims, value.fact.dims), value.fact.items, value.fact.content)
        if old.dtype == tf.variant:
            self._texts[old] = new._replace(spans=value)
        elif old.dtype == tf.string:
            self._stand_ins.append(node.body.add(_STAND_IN, f"{node.name}/text", node.origin, [value, new.pool]))
            stand_in = clones.copy_output(old, self._stand_ins[-1])
            self._texts[stand_in] = new._replace(spans=value)
            old.replace_with(stand_in)
        else:
            old.replace_with(value)
        return value

    def _lower_bodies(self, node: Node) -> None:
        slots = [value.index for value in node.outputs if value in self._chosen]
        if node in self._nodes:
            for body in node.bodies:  # Python's callers keep the original, with its strings
                body.is_public = False
        if calls.is_loop(node):
            self._lower_loop(node, [slot for slot in slots if not calls.is_invariant(node, slot)])
            return
        for body in node.bodies:
            self.lower(body.ordered())
        for slot in slots:
            texts = [text for body in node.bodies if (text := self.text_of(body.results[slot]))]
            if len(texts) == len(node.bodies):
                for body, text in zip(node.bodies, texts):
                    body.exit.set_inputs([*body.results, text.spans, text.pool])
                old = node.outputs[slot]
                spans, pool = node.add_output(texts[0].spans.dtype, old.shape), node.add_output(tf.uint8, (None,))
                spans.fact = old.fact
                self._texts[old] = Text(spans, pool, all(text.is_packed for text in texts))

    def _lower_loop(self, loop: Node, slots: list[int]) -> None:
        body, new_slots = loop.bodies[1], {}
        for slot in slots:
            if text := self.text_of(loop.inputs[slot]):
                spans = calls.add_variable(loop, text.spans, body.args[slot].shape)
                pool = calls.add_variable(loop, text.pool, (None,))
                new_slots[slot] = spans, pool
                for values in (loop.bodies[0].args, body.args, loop.outputs):
                    values[spans].fact = values[slot].fact
                    self._texts[values[slot]] = Text(values[spans], values[pool])
        for each in loop.bodies:
            self.lower(each.ordered())
        for slot, (spans, pool) in new_slots.items():
            if (text := self.text_of(body.results[slot])) is None:
                raise UnsupportedError(
                    f"The loop {loop.origin} makes a list of strings with an op that has no form on bytes."
                )
            if text.spans.dtype != tf.variant and text.pool is not body.args[pool] and not text.is_packed:
                (text,) = self.builder(loop, body).call(packed, text)  # or the pool could double in each step
            body.exit.set_input(spans, text.spans)
            body.exit.set_input(pool, text.pool)

    def finish(self) -> None:
        """An op that stays gets real strings again, from Select TF ops."""
        remove_dead_code(self._module.graph)
        alive = set(self._module.graph.walk())
        kept = [node for node in self._kept if node in alive and self._meets_text(node)]
        for node in kept:
            self._module.notes.declined[node.origin] = self._kept[node]
            self._module.notes.kept_strings[node.origin] = node.op
            self._module.notes.warn(f"{node.op} {node.origin} keeps its strings: {self._kept[node]}.")
        for stand_in in filter(alive.__contains__, self._stand_ins):
            reader = next((user for user in (*stand_in.outputs[0].users, *kept) if user in self._kept), stand_in)
            t = self.builder(reader, stand_in.body)
            stand_in.replace_with(t.call(boundary.to_strings, self._texts[stand_in.outputs[0]]))

    def _meets_text(self, node: Node) -> bool:
        """An op that fills a table from constants does not."""
        reads = any(value.dtype == tf.string and not self._is_constant(value) for value in node.inputs)
        return reads or any(value.dtype == tf.string for value in node.outputs)


def _after(value: Value, node: Node) -> Value:
    """A new value, which waits for all that the node waits for."""
    return clones.identity(value, f"{node.name}/bytes", node.controls)


def _hand_over_waiters(node: Node, values: Sequence[Value]) -> None:
    for user in list(node.control_users):
        user.drop_control(node)
        user.add_controls(value.node for value in values)
