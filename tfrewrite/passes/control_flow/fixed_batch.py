"""Gives the inputs fixed sizes, for a target that lays out its memory before the first call."""

from __future__ import annotations

from tfrewrite.ir.facts import Fact
from tfrewrite.ir.module import Module
from tfrewrite.passes.context import Context
from tfrewrite.support.diagnostics import UsageError
from tfrewrite.support.shapes import Shape, format_shape


def pin_batch(module: Module, context: Context) -> bool:
    """Sets an unknown batch to 1, except in a streaming model, whose first axis may be time.

    Before: x: float32[?, 49, 40]
    After:  x: float32[1, 49, 40]
    """
    if context.can.dynamic_shapes or context.options.stream_frames:
        return False
    changed = False
    for signature in module.signatures.values():
        for name, port in signature.inputs.items():
            shape = module.tensor(port.tensor).declared
            if shape is None or None in shape[1:]:
                raise unknown_size(name, shape, f"--target={context.options.target}")
            if None in shape:
                pin(module, name, port.tensor, (1, *shape[1:]))
                warn_of_batch(module, name)
                changed = True
    return changed


def pin(module: Module, name: str, tensor: str, shape: Shape) -> None:
    value = module.tensor(tensor)
    value.declared, value.fact = shape, Fact(shape)
    value.node.set_attr("shape", shape)
    module.refined_inputs[f"{name} {format_shape(shape)}"] = None


def warn_of_batch(module: Module, name: str) -> None:
    module.notes.warn(f"The unknown batch of '{name}' is pinned to 1. --input_shapes sets another.")


def unknown_size(name: str, shape: Shape, flag: str) -> UsageError:
    return UsageError(
        f"{flag} needs fixed sizes, and '{name}' is {format_shape(shape)}. Give them with --input_shapes."
    )
