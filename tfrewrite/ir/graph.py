"""Values, nodes and bodies.

Every While, If, Case and call owns a private copy of the functions it runs, so bodies form a tree and a pass may
specialise one freely. Equal copies become one function again when the module is written.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import tensorflow as tf
from tensorflow.core.framework.attr_value_pb2 import AttrValue
from tensorflow.core.framework.node_def_pb2 import NodeDef

from tfrewrite.ir import attrs, journal
from tfrewrite.ir.facts import Fact, refine_shape
from tfrewrite.ir.operators import Operators
from tfrewrite.support import tf_private
from tfrewrite.support.diagnostics import ModelError, Origin
from tfrewrite.support.shapes import Shape, TensorType

_NO_PROTO = NodeDef()
_MAX_KEPT_ORDERS = 4
BACK_EDGE_OPS = ("NextIteration", "RefNextIteration")


class Value(Operators):
    """One output of a node. A function's arguments are the outputs of its body's `entry`."""

    __slots__ = ("declared", "dtype", "fact", "index", "node", "port", "users")

    def __init__(self, node: Node, index: int, dtype: tf.DType, declared: Shape) -> None:
        self.node = node
        self.index = index
        self.dtype = dtype
        """None where a custom op does not say."""
        self.declared = declared
        """The shape that the model states. Inference starts from it, and puts what it finds in `fact`."""
        self.fact = Fact(declared)
        self.users: dict[Node, int] = {}
        self.port: Any = None
        """What the protos said of it and only they need: see `ports.py`."""

    @property
    def body(self) -> Body:
        return self.node.body

    @property
    def shape(self) -> Shape:
        return self.fact.shape

    @property
    def rank(self) -> int | None:
        return None if self.fact.dims is None else len(self.fact.dims)

    @property
    def type(self) -> TensorType:
        return TensorType(self.dtype.name if self.dtype else None, self.shape)

    def source(self) -> Value:
        """The value behind any Identity nodes."""
        value = self
        while value.node.op in ("Identity", "IdentityN"):
            value = value.node.inputs[value.index]
        return value

    def uses(self) -> list[Node]:
        """The node of each use, seen through Identity nodes."""
        found, pending = [], [self]
        while pending:
            for user, count in pending.pop().users.items():
                if user.op == "Identity":
                    pending += user.outputs
                else:
                    found += [user] * count
        return found

    def replace_with(self, other: Value) -> None:
        for user in list(self.users):
            for index, value in enumerate(user.inputs):
                if value is self and user is not other.node:
                    user.set_input(index, other)

    def __repr__(self) -> str:
        return f"{self.node.name}:{self.index}"


class Node:
    """Keeps the NodeDef it came from and never changes it, so that constants are not copied and no field is lost."""

    __slots__ = (
        *("bodies", "body", "changed_attrs", "control_users", "controls"),
        *("inferred", "inputs", "name", "op", "origin", "outputs", "proto"),
    )

    def __init__(self, body: Body, name: str, op: str, origin: Origin, proto: NodeDef = _NO_PROTO) -> None:
        self.body = body
        self.name = name
        self.op = op
        self.origin = origin
        self.proto = proto
        self.changed_attrs: dict[str, AttrValue | None] = {}
        self.inputs: list[Value] = []
        self.outputs: list[Value] = []
        self.controls: dict[Node, None] = {}
        self.control_users: dict[Node, None] = {}
        self.bodies: list[Body] = []
        """While: condition and body. If: then and else. Case: the branches. A call: the callee."""
        self.inferred: tuple[object, list[Fact], str | None] | None = None
        """What inference last looked at, the facts that it found, and any conflict."""

    @property
    def is_alive(self) -> bool:
        return self.body.nodes.get(self.name) is self

    def raw_attr(self, name: str) -> AttrValue | None:
        """The attribute, or its op's default. Reading `proto.attr[name]` directly would insert a missing one."""
        if name in self.changed_attrs:
            found = self.changed_attrs[name]
        else:
            found = self.proto.attr[name] if name in self.proto.attr else None  # noqa: SIM401
        if found is not None:
            return found
        op_def = tf_private.op_def(self.op)
        defined = op_def.attr if op_def else ()
        return next((a.default_value for a in defined if a.name == name and a.HasField("default_value")), None)

    def attr(self, name: str, default: Any = None) -> Any:
        found = self.raw_attr(name)
        return default if found is None else attrs.decode(found)

    def set_attr(self, name: str, value: Any, kind: str | None = None) -> None:
        """`kind` is needed only for an attribute that the op does not define."""
        kind = kind or next(attr.type for attr in tf_private.op_def(self.op).attr if attr.name == name)
        self._change_attr(name, attrs.encode(kind, value))

    def drop_attr(self, name: str) -> None:
        self._change_attr(name, None)

    def _change_attr(self, name: str, value: AttrValue | None) -> None:
        journal.remember(self, "changed_attrs")
        self.changed_attrs = {**self.changed_attrs, name: value}

    def add_input(self, value: Value) -> None:
        journal.on_undo(self._drop_last_input)
        self.body.forget_order()
        self.inputs.append(value)
        value.users[self] = value.users.get(self, 0) + 1

    def set_input(self, index: int, value: Value) -> None:
        journal.on_undo(self.set_input, index, self.inputs[index])
        self._release(self.inputs[index])
        self.inputs[index] = value
        value.users[self] = value.users.get(self, 0) + 1

    def set_inputs(self, values: Iterable[Value]) -> None:
        values = list(values)
        while self.inputs:
            self._drop_last_input()
        for value in values:
            self.add_input(value)

    def _drop_last_input(self) -> None:
        journal.on_undo(self.add_input, self.inputs[-1])
        self._release(self.inputs.pop())

    def _release(self, value: Value) -> None:
        self.body.forget_order()
        value.users[self] -= 1
        if not value.users[self]:
            del value.users[self]

    def add_output(self, dtype: tf.DType, declared: Shape = None) -> Value:
        journal.on_undo(self.outputs.pop)
        self.outputs.append(Value(self, len(self.outputs), dtype, declared))
        return self.outputs[-1]

    def keep_outputs(self, indices: Iterable[int]) -> None:
        journal.remember(self, "outputs")
        self.outputs = [self.outputs[index] for index in indices]
        for index, value in enumerate(self.outputs):
            journal.remember(value, "index")
            value.index = index

    def add_controls(self, nodes: Iterable[Node]) -> None:
        """Runs after these nodes. Arguments are always ready, so `entry` is skipped."""
        for node in nodes:
            if node is not node.body.entry and node not in self.controls:
                journal.on_undo(self.drop_control, node)
                self.body.forget_order()
                self.controls[node] = None
                node.control_users[self] = None

    def drop_control(self, node: Node) -> None:
        journal.on_undo(self.add_controls, [node])
        self.body.forget_order()
        del self.controls[node], node.control_users[self]

    def adopt(self, bodies: Iterable[Body]) -> None:
        journal.remember(self, "bodies")
        self.bodies = list(bodies)
        for body in self.bodies:
            journal.remember(body, "owner")
            body.owner = self

    def predecessors(self) -> Iterator[Node]:
        for value in self.inputs:
            yield value.node
        yield from self.controls

    def replace_with(self, values: Sequence[Value | None], after: Iterable[Node] = ()) -> None:
        """Hands the uses of each output to a value and removes this node. None is for an output with no use left.

        What had to run after this node runs after those values and the nodes in `after`.
        """
        for old, new in zip(self.outputs, values, strict=True):
            if new is not None:
                if new.dtype == old.dtype:
                    journal.remember(new, "declared")
                    new.declared = refine_shape(new.declared, old.declared)
                old.replace_with(new)
        waiting = list(self.control_users)
        needed = [*self.controls, *after, *(value.node for value in values if value is not None)]
        self.body.remove(self)
        if waiting:
            stand_in = self.body.add("NoOp", self.name, self.origin)
            stand_in.add_controls(needed)
            for user in waiting:
                user.add_controls([stand_in])

    def __repr__(self) -> str:
        return (
            f"{self.name} = {self.op}({', '.join([*map(repr, self.inputs), *('^' + n.name for n in self.controls)])})"
        )


class Body:
    """The top-level graph or one function. The inputs of `exit` are its results, and its controls must run."""

    def __init__(self, name: str, proto: Any = None) -> None:
        self.name = name
        self.proto = proto
        """The FunctionDef it came from, if any."""
        self.dropped_attrs: set[str] = set()
        self.owner: Node | None = None
        self.is_public = False
        """Python callers of a SavedModel reach it by name, so it keeps its interface and assumes only its shapes."""
        self.nodes: dict[str, Node] = {}
        self.entry = Node(self, "<arguments>", "<arguments>", Origin(name))
        self.exit = Node(self, "<results>", "<results>", Origin(name))
        self.result_ports: list[Any] = []
        self._suffixes: dict[str, int] = {}
        self._orders: dict[tuple[Node, ...] | None, list[Node]] = {}

    @property
    def args(self) -> list[Value]:
        return self.entry.outputs

    @property
    def results(self) -> list[Value]:
        return self.exit.inputs

    @property
    def parent(self) -> Body | None:
        return self.owner.body if self.owner else None

    def is_within(self, other: Body) -> bool:
        body: Body | None = self
        while body is not None and body is not other:
            body = body.parent
        return body is other

    def has_attr(self, name: str) -> bool:
        return self.proto is not None and name in self.proto.attr and name not in self.dropped_attrs

    def unique_name(self, wanted: str) -> str:
        name = wanted
        while name in self.nodes:
            self._suffixes[wanted] = self._suffixes.get(wanted, 0) + 1
            name = f"{wanted}_{self._suffixes[wanted]}"
        return name

    def add(self, op: str, name: str, origin: Origin, inputs: Iterable[Value] = (), proto: NodeDef = _NO_PROTO) -> Node:
        """A bare node, with no outputs yet. Passes mostly use a `Builder`."""
        node = Node(self, self.unique_name(name), op, origin, proto)
        self._enter(node)
        journal.on_undo(_take_back, node)
        node.set_inputs(inputs)
        return node

    def rename(self, node: Node, name: str) -> None:
        """Gives the node exactly this name. Another that holds it gets a suffix."""
        holder = self.nodes.get(name)
        if holder is node:
            return
        if holder is not None:
            self.rename(holder, self.unique_name(name))
        journal.on_undo(self.rename, node, node.name)
        del self.nodes[node.name]
        node.name = name
        self._enter(node)

    def remove(self, node: Node) -> None:
        """Data users are the caller's business: they must be gone, or about to go."""
        node.set_inputs(())
        for control in list(node.controls):
            node.drop_control(control)
        for user in list(node.control_users):
            user.drop_control(node)
        journal.on_undo(self._enter, node)
        _take_back(node)

    def _enter(self, node: Node) -> None:
        self.nodes[node.name] = node
        self.forget_order()

    def forget_order(self) -> None:
        """Every edit to the nodes or their edges calls this."""
        self._orders.clear()

    def ordered(self, roots: Iterable[Node] | None = None) -> list[Node]:
        """All nodes, or `roots` and all they need, each after its inputs. TF1 back edges do not count."""
        key = None if roots is None else tuple(roots)
        if (order := self._orders.get(key)) is None:
            if len(self._orders) >= _MAX_KEPT_ORDERS:
                self.forget_order()
            order = self._orders[key] = self._sorted(self.nodes.values() if key is None else key)
        return order[:]

    def _sorted(self, roots: Iterable[Node]) -> list[Node]:
        finished: dict[Node, bool] = {self.entry: True}
        order = []
        pending = list(roots)
        for root in pending:
            if root in finished:
                continue
            finished[root] = False
            stack = [(root, root.predecessors())]
            while stack:
                node, remaining = stack[-1]
                for other in remaining:
                    if other.op in BACK_EDGE_OPS and node.op in ("Merge", "RefMerge"):
                        pending.append(other)
                    elif other not in finished:
                        finished[other] = False
                        stack.append((other, other.predecessors()))
                        break
                    elif not finished[other]:
                        raise ModelError(f"The graph has a cycle through node {other.origin}.")
                else:
                    finished[node] = True
                    stack.pop()
                    if node is not self.exit:
                        order.append(node)
        return order

    def walk(self, roots: Iterable[Node] | None = None) -> Iterator[Node]:
        """`ordered`, with each node followed by all nodes of its bodies. The caller may remove the node it is given."""
        for node in self.ordered(roots):
            if node.is_alive:
                yield node
            if node.bodies and node.is_alive:
                for body in node.bodies:
                    yield from body.walk()


def _take_back(node: Node) -> None:
    del node.body.nodes[node.name]
    node.body.forget_order()


def added_in(transaction: journal.Transaction) -> list[Node]:
    """In the order of their making, in any body."""
    return [node for (node,) in transaction.undone_by(_take_back) if node.is_alive]


def legal_name(text: str) -> str:
    """Any text as a node name."""
    name = re.sub(r"[^A-Za-z0-9_./-]", "_", text)
    return name if re.match(r"[A-Za-z0-9.]", name) else f"n{name}"
