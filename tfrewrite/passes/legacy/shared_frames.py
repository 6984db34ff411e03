"""Signatures that share a TF1 loop or cond.

TF1 runs only the nodes that a fetch needs, and a While or If computes all its results. So raising can make one
signature depend on the inputs of another. Such a signature gets its own copy, without the results it does not need.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import tensorflow as tf

from tfrewrite.ir import calls, clones
from tfrewrite.ir.graph import Node
from tfrewrite.ir.module import Module
from tfrewrite.passes.cleanup.dead_code import remove_dead_code
from tfrewrite.passes.legacy.regions import SWITCHES
from tfrewrite.support.diagnostics import Origin, UnsupportedError

_LEAVE_NO_TRACE = ("TensorArray", "Stack", "LookupTableFind", "LookupTableSize")


class Fetch(NamedTuple):
    """Pinned tensors that are computed together, with the Placeholders and the updates of state that they need."""

    tensors: list[str]
    controls: tuple[str, ...]
    fed: set[Node]
    updates: set[Origin]


def fetches_of(module: Module, counts_pins: bool) -> list[Fetch]:
    """One for each selected signature, and with `counts_pins` for each other pinned tensor after its control flow."""
    groups = [
        ([port.tensor for port in (*each.inputs.values(), *each.outputs.values())], each.controls)
        for each in module.signatures.values()
    ]
    covered = {tensor for tensors, _ in groups for tensor in tensors}
    switches = [node for node in module.graph.ordered(module.roots()) if node.op in SWITCHES and counts_pins]
    affected = {node.inputs[1].source().node for node in switches}
    for node in module.graph.ordered():
        if not affected.isdisjoint(node.predecessors()):
            affected.add(node)
    groups += (([name], ()) for name in module.pinned if name not in covered and module.tensor(name).node in affected)
    fetches = [Fetch(tensors, controls, set(), set()) for tensors, controls in groups]
    for fetch in fetches:
        for node in module.graph.walk(_roots(module, fetch)):
            fetch.fed.update([node] if node.op == "Placeholder" else ())
            fetch.updates.update([node.origin] if _is_update(node) else ())
    return fetches


def separate(module: Module, fetches: Sequence[Fetch]) -> None:
    sharers = Counter(tensor for fetch in fetches for tensor in set(fetch.tensors))
    for fetch in fetches:
        nodes = _after_foreign_inputs(module, fetch)
        # Another signature that came to run both the copy and the original would have each effect twice.
        is_own = all(sharers[name] == 1 or module.tensor(name).node not in nodes for name in fetch.tensors)
        if nodes and (is_own or not any(map(calls.has_effects, nodes))):
            _copy(module, fetch, nodes)
            remove_dead_code(module.graph)
            nodes = _after_foreign_inputs(module, fetch)
        if nodes:
            raise _entangled(fetch, f"need its inputs too, for the loop or cond at {nodes[0].origin}")
        for node in module.graph.walk(_roots(module, fetch)):
            if _is_update(node) and node.origin not in fetch.updates:
                raise _entangled(fetch, f"run its {node.op} {node.origin} too")


def _entangled(fetch: Fetch, consequence: str) -> UnsupportedError:
    return UnsupportedError(
        f"'{fetch.tensors[-1]}' shares TF1 control flow with another output, and as a While or If it would "
        f"{consequence}. Export the signatures one by one, or pass --noupgrade_legacy."
    )


def _is_update(node: Node) -> bool:
    is_lasting = not node.bodies and not node.op.startswith(_LEAVE_NO_TRACE)
    return is_lasting and any(value.dtype == tf.resource for value in node.inputs) and calls.has_effects(node)


def _roots(module: Module, fetch: Fetch) -> list[Node]:
    nodes = [module.tensor(tensor).node for tensor in fetch.tensors]
    return [*nodes, *(module.graph.nodes[name] for name in fetch.controls)]


def _after_foreign_inputs(module: Module, fetch: Fetch) -> list[Node]:
    found: dict[Node, None] = {}
    for node in module.graph.ordered(_roots(module, fetch)):
        if (node.op == "Placeholder" and node not in fetch.fed) or any(other in found for other in node.predecessors()):
            found[node] = None
    return [node for node in found if node.op != "Placeholder"]


def _copy(module: Module, fetch: Fetch, nodes: list[Node]) -> None:
    values = {value: value for node in nodes for value in node.inputs}
    copies = clones.copy_nodes(nodes, module.graph, values)
    for node, copy in copies.items():
        copy.add_controls(other for other in node.controls if other not in copies)
    for tensor in fetch.tensors:
        value = module.tensor(tensor)
        module.graph.exit.set_input(module.pinned[tensor], values.get(value, value))
