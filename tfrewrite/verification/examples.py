"""The examples of --calibration_inputs, which stand along the first axis of each array."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from tfrewrite.ir.feed import Feed
from tfrewrite.ir.module import Port, Signature
from tfrewrite.ir.stream import Stream
from tfrewrite.support.diagnostics import UsageError
from tfrewrite.verification import given

_FLAG = "calibration_inputs"


def read_examples(sources: Iterable[Any], signatures: Mapping[str, Signature], stream: Stream | None) -> list[Feed]:
    ((key, signature),) = signatures.items()
    feeds = []
    for number, source in enumerate(sources, 1):
        label, arrays = given.read_arrays(source, number, _FLAG)
        try:
            if not all(name.removesuffix(":0") in arrays for name in signature.inputs):
                wanted = ", ".join(signature.inputs)
                raise ValueError(f"it holds {', '.join(arrays) or 'no array'}, and the model's inputs are {wanted}")
            for name, axis in stream.input_axes.items() if stream else ():
                if not axis and np.ndim(arrays[name.removesuffix(":0")]) == len(signature.inputs[name].shape or ()):
                    raise ValueError(
                        f"the first axis of '{name}' is time. Stack the examples along a new one before it"
                    )
            columns = {n: _examples(arrays[n.removesuffix(":0")], n, port) for n, port in signature.inputs.items()}
            if len(counts := {len(each) for each in columns.values()}) > 1:
                raise ValueError(f"its arrays hold different numbers of examples, {min(counts)} and {max(counts)}")
        except ValueError as fault:
            raise UsageError(f"--{_FLAG}: '{label}': {fault}.") from None
        feeds += [Feed(key, dict(zip(columns, row)), label) for row in zip(*columns.values())]
    return feeds or [Feed(key, {})]


def _examples(stacked: Any, name: str, port: Port) -> list[np.ndarray]:
    """The first axis is one more than the input has, or it is the input's batch."""
    array = np.asarray(stacked)
    if port.shape == () and not array.ndim:
        raise ValueError(f"'{name}' is one number. Give one for each example")
    if port.shape is None or (port.shape and array.ndim == len(port.shape)):
        batch = (port.shape and port.shape[0]) or 1
        parts = [array[start : start + batch] for start in range(0, len(np.atleast_1d(array)) - batch + 1, batch)]
    else:
        parts = list(array) if array.ndim else [array]
    examples = [given.fit(each, name, port) for each in parts]
    if not examples or not array.size:
        raise ValueError(f"'{name}' holds no whole example")
    if any(each.dtype.kind == "f" and not np.isfinite(each).all() for each in examples):
        raise ValueError(f"'{name}' holds NaN or an infinity, which no integer stands for")
    return examples
