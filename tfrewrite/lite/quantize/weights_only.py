"""Stores the weights of a float file in 16, 8 or 4 bits. The activations stay float, so nothing is calibrated."""

from __future__ import annotations

import copy
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from ai_edge_litert import schema_py_generated as schema

from tfrewrite.lite import cleanup, flatbuffer
from tfrewrite.lite.builder import Builder
from tfrewrite.lite.program import Op, Tensor, constant
from tfrewrite.lite.quantize import op_kinds
from tfrewrite.lite.quantize.quantizer import Quantized, kept_ops, worst
from tfrewrite.support.accuracy import Loss
from tfrewrite.support.config.quantization import Mode

_LEAST_ELEMENTS = {Mode.FLOAT16: 16, Mode.DYNAMIC_RANGE: 1024, Mode.INT4: 1024}
"""A smaller constant stays float32: it would save next to nothing."""
_BLOCK = 32
_BLOCK_GAIN = 0.85
"""Scales for blocks cost half a bit for each weight, and time. They must cut the error to this share."""
_BLOCK_SCALE = tf.bfloat16.as_numpy_dtype
"""The file holds these scales as float16, and XNNPACK rounds them to bfloat16."""
_CLIPPINGS = (1.0, 0.9, 0.8, 0.7, 0.55)
_HYBRID = ("FULLY_CONNECTED", "CONV_2D", "DEPTHWISE_CONV_2D")
"""These kernels take integer weights with float activations."""


def shrink(source: Path, mode: Mode, keep_float: re.Pattern[str] | None, output: Path) -> Quantized:
    program = flatbuffer.read(source)
    cleanup.unshare_graphs(program)
    cleanup.sink_constants(program)
    cleanup.products_as_dense(program)
    kept, store = kept_ops(program, keep_float), _Store(mode)
    for graph in program.graphs:
        widened: dict[Tensor, Tensor] = {}
        graph.ops = [each for op in graph.ops for each in ([op] if op in kept else store.ops_for(op, widened))]
    names = tuple(dict.fromkeys(loss.tensor for loss in store.losses))
    return Quantized(flatbuffer.write(program, output), losses=worst(store.losses), names=names)


@dataclass
class _Store:
    """Equal weights get equal bytes, which the file holds once: a table and the output layer that is tied to it."""

    mode: Mode
    losses: list[Loss] = field(default_factory=list)
    _made: dict[object, tuple[Tensor, float]] = field(default_factory=dict)

    def ops_for(self, op: Op, widened: dict[Tensor, Tensor]) -> list[Op]:
        e = Builder(op.outputs[0].name if op.outputs else "")
        for place, weights in enumerate(op.inputs if not op.called and op.name != "QUANTIZE" else ()):
            if not weights or weights.data is None or weights.dtype != "float32":
                continue
            if weights.size < _LEAST_ELEMENTS[self.mode] or not np.isfinite(weights.array).all():
                continue
            if self.mode is Mode.FLOAT16:
                if _fits_half(weights.array):
                    half = self._rounded(op, weights, _as_half, 0)
                    op.inputs[place] = widened[weights] = widened.get(weights) or e.op(
                        "DEQUANTIZE", [half], weights.like()
                    )
            elif place == 0 and op.name == "GATHER" and _is_lookup(op):
                return self._lookup(e, op)
            elif place == 1 and op.name == "EMBEDDING_LOOKUP" and len(weights.shape) == 2:
                op.inputs[1] = self._matrix(op, weights)
            elif place == 1 and op.name == "FULLY_CONNECTED":
                op.inputs[1], op.options = self._matrix(op, weights), copy.copy(op.options)
                op.options.asymmetricQuantizeInputs = True
            elif place == 1 and op.name in _HYBRID and not _is_grouped(op):
                op.inputs[1] = self._rounded(op, weights, _as_bytes, op_kinds.WEIGHTED[op.name][3])
            elif op.name in (*op_kinds.WEIGHTED, "BATCH_MATMUL", "CONV_3D") and len(weights.shape) > 1:
                small = self._rounded(op, weights, _as_bytes, 0)
                op.inputs[place] = widened[weights] = widened.get(weights) or e.op(
                    "DEQUANTIZE", [small], weights.like()
                )
        return [*e.ops, op]

    def _matrix(self, op: Op, weights: Tensor) -> Tensor:
        is_packable = self.mode is Mode.INT4 and weights.shape[1] % 2 == 0
        return self._rounded(op, weights, _as_nibbles if is_packable else _as_bytes, 0)

    def _rounded(
        self, op: Op, weights: Tensor, rounding: Callable[[np.ndarray, int], tuple[Tensor, np.ndarray]], axis: int
    ) -> Tensor:
        assert weights.data is not None
        if (key := (weights.data.ctypes.data, weights.shape, rounding, axis)) not in self._made:
            made, values = rounding(weights.array, axis)
            made.name = weights.name
            self._made[key] = made, _norm(values - weights.array) / (_norm(weights.array) or 1)
        made, error = self._made[key]
        self.losses.append(Loss(op.outputs[0].name.split(";")[0], "weights", made.dtype, error))
        return made

    def _lookup(self, e: Builder, op: Op) -> list[Op]:
        """EMBEDDING_LOOKUP widens only the rows that it reads, and takes a vector of int32."""
        (table, ids), (output,) = op.inputs, op.outputs
        flat = ids if ids.dtype == "int32" else e.cast(ids, "int32")
        flat = e.reshape(flat, [ids.size if ids.is_static else -1])
        rows = e.op("EMBEDDING_LOOKUP", [flat, self._matrix(op, table)], output.like([flat.shape[0], table.shape[1]]))
        if output.shape.count(-1) < 2 and output.source.hasRank:
            shape = constant(output.shape)
        else:
            sizes = e.op(
                "SHAPE", [ids], ids.like([len(ids.shape) or -1], "int32"), schema.ShapeOptionsT(schema.TensorType.INT32)
            )
            shape = e.concat([sizes, constant(table.shape[1:])], 0)
        return [*e.ops, Op("RESHAPE", [rows, shape], [output])]


def _is_lookup(gather: Op) -> bool:
    table, ids = gather.inputs
    is_by_rows = len(table.shape) == 2 and gather.options.axis % 2 == 0 and not gather.options.batchDims
    return is_by_rows and ids.data is None and ids.source.hasRank


def _is_grouped(op: Op) -> bool:
    return op.name == "CONV_2D" and op.inputs[0].shape[-1:] != op.inputs[1].shape[-1:]


def _fits_half(array: np.ndarray) -> bool:
    return bool(2**-10 < np.abs(array).max() <= np.finfo(np.float16).max)


def _norm(array: np.ndarray) -> float:
    return float(np.linalg.norm(array))


def _as_half(array: np.ndarray, axis: int) -> tuple[Tensor, np.ndarray]:
    return constant(array, "float16"), array.astype(np.float16).astype(np.float32)


def _per_channel(made: Tensor, scales: np.ndarray, axis: int) -> Tensor:
    made.quantization = schema.QuantizationParametersT(
        scale=scales.ravel(), zeroPoint=np.zeros(scales.size, np.int64), quantizedDimension=axis
    )
    return made


def _as_bytes(array: np.ndarray, axis: int) -> tuple[Tensor, np.ndarray]:
    peaks = np.abs(array).max(tuple(each for each in range(array.ndim) if each != axis), keepdims=True)
    scales = np.maximum(peaks / 127, np.float32(1e-20))
    steps = np.round(array / scales)
    return _per_channel(constant(steps, "int8"), scales, axis), steps * scales


def _as_nibbles(array: np.ndarray, axis: int) -> tuple[Tensor, np.ndarray]:
    """With a scale for each row, or for each block of a row where that is measured to be much closer."""
    steps, scales = _nearest_nibbles(array, np.float32)
    values, in_blocks = steps * scales, None
    if array.shape[1] % _BLOCK == 0 and array.shape[1] > _BLOCK:
        own_steps, own_scales = _nearest_nibbles(array.reshape(-1, _BLOCK), _BLOCK_SCALE)
        closer = (own_steps * own_scales).reshape(array.shape)
        if _norm(closer - array) < _BLOCK_GAIN * _norm(values - array):
            steps, values, in_blocks = own_steps, closer, own_scales.reshape(len(array), -1)
    nibbles = steps.astype(np.int8).view(np.uint8).ravel() & 15
    made = Tensor("", "int4", array.shape, nibbles[::2] | nibbles[1::2] << 4)
    if in_blocks is None:
        return _per_channel(made, scales, 0), values
    details = schema.BlockwiseQuantizationT(zeroPoints=-1, blockSize=_BLOCK)
    made.quantization = schema.QuantizationParametersT(
        detailsType=schema.QuantizationDetails.BlockwiseQuantization, details=details
    )
    made.block_scales = constant(in_blocks, "float16")
    return made, values


def _nearest_nibbles(rows: np.ndarray, precision: Any) -> tuple[np.ndarray, np.ndarray]:
    """Clipping a row's few largest weights makes the steps finer for all others. Each row takes what fits it best."""
    peaks = np.maximum(rows.max(1, keepdims=True) / 7, rows.min(1, keepdims=True) / -8)
    best, least = peaks, np.full(peaks.shape, np.inf, np.float32)
    for share in _CLIPPINGS:
        scales = (
            np.clip(peaks * share, 2**-14 if precision is _BLOCK_SCALE else 1e-20, 2**15)
            .astype(precision)
            .astype(np.float32)
        )
        errors = np.square(np.clip(np.round(rows / scales), -8, 7) * scales - rows).sum(1, keepdims=True)
        best, least = np.where(errors < least, scales, best), np.minimum(errors, least)
    return np.clip(np.round(rows / best), -8, 7), best
