"""TensorArrays become lists, which are handed from write to write and through While, If and calls."""

from __future__ import annotations

import tensorflow as tf

from tfrewrite.ir import calls
from tfrewrite.ir.builder import Builder
from tfrewrite.ir.graph import Body, Node, Value
from tfrewrite.ir.module import Module
from tfrewrite.passes.legacy import array_rules
from tfrewrite.passes.legacy.array_uses import Array, Use, Uses, find_arrays, kind_of


def arrays_to_lists(module: Module) -> list[Node]:
    """Returns the list ops that it made."""
    arrays, uses = find_arrays(module)
    for array in arrays:
        if array.refusal:
            module.notes.refused.append(array.refusal)
            module.notes.warn(f"The TensorArray at {array.creator.origin} stays: {array.refusal.reason}.")
    converted = [array for array in arrays if not array.refusal]
    if not converted:
        return []
    converter = _Converter(module, uses)
    for body in dict.fromkeys(_outermost_body(array.creator, uses) for array in converted):
        converter.convert(body, {})
    for array in converted:
        module.notes.count([array.creator, *array.ops])
        for alias in array.aliases:
            alias.replace_with(alias.inputs)
        # Nothing reads the handle now but loop variables and operands, which go with the dead code.
        flow = Builder.replacing(module, array.creator).constant(0.0)
        _replace(array.creator, [flow] * len(array.creator.outputs), [])
    return converter.made


def _outermost_body(node: Node, uses: Uses) -> Body:
    """The body from which a walk along the users of arrays reaches `node`."""
    body = node.body
    while body.owner is not None and any(not array.refusal for array in uses.get(body.owner, ())):
        body = body.owner.body
    return body


class _Converter:
    def __init__(self, module: Module, uses: Uses) -> None:
        self._module = module
        self._uses = uses
        self.made: list[Node] = []

    def convert(self, body: Body, given: dict[Array, Value]) -> dict[Array, Value]:
        """Takes the lists that the body starts with, and returns those that it ends with."""
        chains = {array: [items] for array, items in given.items()}
        for node in body.ordered():
            uses = {array: use for array, use in self._uses.get(node, {}).items() if not array.refusal}
            if not uses:
                continue
            if node.bodies:
                self._pass_through(node, uses, chains)
                continue
            ((array, use),) = uses.items()
            if node is array.creator:
                chains[array] = [array_rules.create(Builder.replacing(self._module, node), array)]
            else:
                self._convert_op(node, array, use, chains[array])
        return {array: chain[-1] for array, chain in chains.items()}

    def _pass_through(self, node: Node, uses: dict[Array, Use], chains: dict[Array, list[Value]]) -> None:
        slots = {
            array: (calls.add_variable if use.writes else calls.add_operand)(node, chains[array][use.version], ())
            for array, use in uses.items()
        }
        written = [array for array, use in uses.items() if use.writes]
        for body in node.bodies:
            final = self.convert(body, {array: body.args[slot] for array, slot in slots.items()})
            for array in written if body in calls.result_bodies(node) else ():
                if calls.is_loop(node):
                    body.exit.set_input(slots[array], final[array])
                else:
                    body.exit.add_input(final[array])
        for array in written:
            chains[array].append(node.outputs[slots[array]] if calls.is_loop(node) else node.add_output(tf.variant, ()))

    def _convert_op(self, node: Node, array: Array, use: Use, chain: list[Value]) -> None:
        kind, items = kind_of(node.op), chain[use.version]
        if kind == "Close":
            _replace(node, [], [])
            return
        flow = node.inputs[-1]
        b = Builder(self._module, node.body, node.name, node.origin, _waited_for(node, items))
        results = array_rules.RULES[kind or ""](b, array, node, items, *node.inputs[1:-1])
        self.made += (value.node for value in results)
        if use.writes:
            chain += results
        _replace(node, [flow] if use.writes else results, [results[0].node])


def _waited_for(node: Node, items: Value) -> list[Node]:
    """The op's control inputs, and those that reach it through its flow or handle and not through the list."""
    waited = list(node.controls)
    for value in (node.inputs[0], node.inputs[-1]):
        while value.node.op == "Identity":
            waited += value.node.controls
            value = value.node.inputs[0]
    source = node.inputs[-1].source().node
    is_plain = source is items.node or source.op == "Const" or kind_of(source.op) is not None
    if not is_plain and (not source.bodies or _has_other_effects(source)):
        waited.append(source)
    return waited


def _has_other_effects(node: Node) -> bool:
    inner = (each for body in node.bodies for each in body.walk())
    return any(calls.has_effects(each) for each in inner if not each.bodies and kind_of(each.op) is None)


def _replace(node: Node, values: list[Value], after: list[Node]) -> None:
    if node.body.owner is not None and node.body.exit in node.control_users:  # a list op has no effect to wait for
        node.body.exit.drop_control(node)
    node.replace_with(values, after)
