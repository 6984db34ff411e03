"""The weights and bias of a matrix product or a convolution, as integers."""

from __future__ import annotations

from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from tfrewrite.lite.program import Grid, Tensor, constant

_LARGEST_BIAS = {"int8": 2**30, "int16": 2**40}
_BIAS_TYPES = {"int8": "int32", "int16": "int64"}
_MIN_GAIN = 1.25
"""A scale for each channel costs 24 bytes, more than a small row. It must cut the error by this factor."""
_MAX_READERS = 4
"""In an unrolled loop each step has a bias of its own, which would repeat all the scales."""


def scales_for(weights: Tensor, bias: Tensor | None, axis: int, data: Grid, readers: int, may_vary: bool) -> np.ndarray:
    """One for each output channel, or one for all. `readers` is the number of ops that share the weights."""
    peaks = np.abs(np.moveaxis(weights.array, axis, 0)).reshape(weights.shape[axis], -1).max(axis=1, initial=0)
    scales = np.where(peaks > 0, peaks, peaks.max(initial=0) or 1).astype(float) / 127
    if bias:  # the bias of a dead channel must still fit
        scales = np.maximum(scales, np.abs(bias.array.ravel()) / (data.scale * _LARGEST_BIAS[data.dtype]))
    is_better = len(weights.shape) > 2 or scales.max() > _MIN_GAIN * np.sqrt(np.mean(np.square(scales)))
    is_worth_it = may_vary and is_better and (not bias or readers <= _MAX_READERS)
    return np.asarray(scales if is_worth_it else scales.max(keepdims=True), np.float32)


def integer_weights(weights: Tensor, scales: np.ndarray, axis: int) -> tuple[Tensor, float]:
    """The tensor, and its relative error."""
    steps = np.expand_dims(scales, [each for each in range(len(weights.shape)) if each != axis])
    integers = np.clip(np.round(weights.array / steps), -127, 127)
    error = np.linalg.norm(integers * steps - weights.array) / (np.linalg.norm(weights.array) or 1)
    return _scaled(integers, "int8", scales, axis), float(error)


def integer_bias(bias: Tensor, weights: Tensor, data: Grid) -> Tensor:
    scales = np.asarray(weights.quantization.scale, float) * data.scale
    dtype = _BIAS_TYPES[data.dtype]
    largest = _LARGEST_BIAS[data.dtype]
    return _scaled(np.clip(np.round(bias.array / scales), -largest, largest), dtype, scales, 0)


def _scaled(integers: np.ndarray, dtype: str, scales: Any, axis: int) -> Tensor:
    made = constant(integers, dtype)
    made.quantization = schema.QuantizationParametersT(
        scale=scales.tolist(), zeroPoint=[0] * len(scales), quantizedDimension=axis if len(scales) > 1 else 0
    )
    return made
