"""TensorFlow's registries of ops and kernels."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable

import tensorflow as tf
from tensorflow.lite.python import convert
from tensorflow.python.framework import kernels


def register_ops(op_defs: Iterable[str]) -> None:
    """Takes OpDefs as text. There is no way back, so this is for a child process."""
    if texts := list(op_defs):
        convert.register_custom_opdefs(texts)


def xla_kernels() -> dict[str, list[dict[str, set[int]]]]:
    """For each op, its XLA kernels for the CPU, as the type numbers that each allows for an attribute."""
    tf.add(1, 1)  # they are registered when the first op runs
    found = defaultdict(list)
    for kernel in kernels.get_all_registered_kernels().kernel:
        if kernel.device_type == "XLA_CPU_JIT":
            found[kernel.op].append({each.name: set(each.allowed_values.list.type) for each in kernel.constraint})
    return dict(found)


def has_cpu_kernel(op: str) -> bool:
    return any(each.device_type in ("CPU", "DEFAULT") for each in kernels.get_registered_kernels_for_op(op).kernel)
