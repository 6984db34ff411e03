"""What an OpDef says of a node's outputs, and what is kept of a function's arguments."""

from __future__ import annotations

from typing import Any, NamedTuple

import tensorflow as tf

from tfrewrite.ir.attrs import dtype_from_enum
from tfrewrite.ir.graph import Node
from tfrewrite.support.diagnostics import ModelError

MAX_OUTPUTS = 100_000


class ArgPort(NamedTuple):
    arg_def: Any
    attrs: Any
    resource_id: int | None


def output_ports(node: Node, op_def: Any) -> list[tuple[str, tf.DType]]:
    """The type of each output, and its name inside a function: the `item:0` of `node:item:0`."""
    return [
        (f"{arg.name}:{index}", dtype) for arg in op_def.output_arg for index, dtype in enumerate(_types(node, arg))
    ]


def input_types(node: Node, op_def: Any) -> list[tf.DType]:
    return [dtype for arg in op_def.input_arg for dtype in _types(node, arg)]


def _types(node: Node, arg: Any) -> list[tf.DType]:
    if arg.type_list_attr:
        return list(_required(node, arg.type_list_attr, list))
    dtype = _required(node, arg.type_attr, tf.DType) if arg.type_attr else dtype_from_enum(arg.type)
    count = _required(node, arg.number_attr, int) if arg.number_attr else 1
    if count > MAX_OUTPUTS:
        raise ModelError(f"Node {node.origin} has {count} outputs; the limit is {MAX_OUTPUTS}.")
    return [dtype] * count


def input_count(node: Node, op_def: Any) -> int:
    def count(arg: Any) -> int:
        if arg.type_list_attr:
            return len(_required(node, arg.type_list_attr, list))
        return _required(node, arg.number_attr, int) if arg.number_attr else 1

    return sum(map(count, op_def.input_arg))


def _required(node: Node, name: str, kind: type) -> Any:
    value = node.attr(name)
    if not isinstance(value, kind):
        raise ModelError(f"Node {node.origin} ({node.op}) lacks a valid attribute '{name}'.")
    return value
