"""Reading and writing the diagonals of matrices. Each is one Gather, so any type and any value passes."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tfrewrite.ir.graph import Node, Value
from tfrewrite.ops import Tensor
from tfrewrite.ops.control import failing_if
from tfrewrite.ops.matrices import Batch, last_sizes
from tfrewrite.ops.shapes import larger, sizes, smaller
from tfrewrite.passes.repairs.repair_builder import RepairBuilder
from tfrewrite.passes.rule import RuleSet
from tfrewrite.support.diagnostics import Declined

RULES = RuleSet()

_BUILTIN_TYPES = (tf.float32, tf.int32, tf.int64, tf.int8, tf.uint8)


class _Band(NamedTuple):
    """Diagonals `low` to `high`, packed as rows from the highest down. Those above the main one are positive."""

    low: int
    high: int
    align: str

    @property
    def height(self) -> int:
        return self.high - self.low + 1

    def width(self, rows: Tensor, columns: Tensor) -> Tensor:
        return smaller(rows + min(self.high, 0), columns - max(self.low, 0))

    def gap(self, diagonal: Tensor, rows: Tensor, columns: Tensor) -> Tensor:
        """How much padding stands before each diagonal."""
        length = tf.minimum(rows + tf.minimum(diagonal, 0), columns - tf.maximum(diagonal, 0))
        above, below = (int(side == "RIGHT") for side in self.align.split("_"))
        return (self.width(rows, columns) - length) * tf.where(diagonal > 0, above, below)

    def places(self, rows: Tensor, columns: Tensor, outside: Tensor) -> Tensor:
        """For each entry of a matrix, its place in the packed band, or else `outside`."""
        i, j = tf.range(rows)[:, None], tf.range(columns)[None]
        place = (self.high - j + i) * self.width(rows, columns) + tf.minimum(i, j) + self.gap(j - i, rows, columns)
        return tf.where((j - i >= self.low) & (j - i <= self.high), place, outside)


def _band(b: RepairBuilder, node: Node, k: Value | None) -> _Band:
    offsets = np.ravel(b.required(k, "diagonal") if k else 0).tolist()
    if len(offsets) not in (1, 2) or offsets[0] > offsets[-1]:
        raise Declined("its diagonals are no range")
    return _Band(offsets[0], offsets[-1], node.attr("align") or "LEFT_LEFT")


def _lines(batch: Batch, x: Tensor, inner: int) -> Tensor:
    return tf.reshape(x, [batch.count, tf.reduce_prod(last_sizes(x, inner))])


def _with_padding(batch: Batch, lines: Tensor, padding: Tensor) -> Tensor:
    return tf.concat([lines, tf.tile(tf.reshape(padding, [1, 1]), [batch.count, 1])], 1)


def _read(x: Tensor, *padding: Tensor, band: _Band) -> Tensor:
    batch, (rows, columns) = Batch(x), last_sizes(x, 2)
    lines, width = _lines(batch, x, 2), band.width(rows, columns)
    if band.height == 1:
        places = tf.range(width) * (columns + 1) + max(-band.low, 0) * columns + max(band.low, 0)
        return batch.unstack(tf.gather(lines, places, axis=1), width)
    diagonal = tf.range(band.high, band.low - 1, -1)[:, None]
    steps = tf.range(width)[None] - band.gap(diagonal, rows, columns)
    i, j = steps + tf.maximum(-diagonal, 0), steps + tf.maximum(diagonal, 0)
    places = tf.where((steps >= 0) & (i < rows) & (j < columns), i * columns + j, rows * columns)
    return batch.unstack(tf.gather(_with_padding(batch, lines, *padding), places, axis=1), band.height, width)


@RULES.add(
    *("MatrixDiagPart", "MatrixDiagPartV2", "MatrixDiagPartV3"),
    action="replaced by Gather",
    when="The diagonals must be constant.",
)
def matrix_diag_part(b: RepairBuilder, node: Node, x: Value, k: Value | None = None, *padding: Value) -> Any:
    return b.trace(_read, x, *padding, band=_band(b, node, k))


def _spread(packed: Tensor, padding: Tensor, *, band: _Band, rows: int, columns: int) -> Tensor:
    inner = 1 if band.height == 1 else 2
    batch, (width,) = Batch(packed, inner), last_sizes(packed, 1)
    least = width - min(band.high, 0), width + max(band.low, 0)
    if rows < 0 and columns < 0:
        rows = columns = larger(*least)
    else:
        rows, columns = (least[0] if rows < 0 else rows), (least[1] if columns < 0 else columns)
    lines = _with_padding(batch, _checked(_lines(batch, packed, inner), band, width, rows, columns), padding)
    return batch.unstack(tf.gather(lines, band.places(rows, columns, band.height * width), axis=1), rows, columns)


def _checked(lines: Tensor, band: _Band, width: Tensor, rows: Tensor, columns: Tensor) -> Tensor:
    wanted = band.width(rows, columns)
    is_static = isinstance(wanted, int) and isinstance(width, int)
    return lines if is_static and wanted == width else failing_if(tf.not_equal(wanted, width), lines)


@RULES.add(
    "MatrixDiagV2",
    "MatrixDiagV3",
    action="replaced by Gather",
    when="All but the main diagonal of a square matrix of zeros. The diagonals and the size must be constant.",
)
def matrix_diag(
    b: RepairBuilder, node: Node, packed: Value, k: Value, rows: Value, columns: Value, padding: Value
) -> Any:
    band, height, width = _band(b, node, k), b.required(rows, "size"), b.required(columns, "size")
    is_plain = (band.low, band.high, height, width) == (0, 0, -1, -1) and b.known(padding) == 0
    if is_plain and packed.dtype in _BUILTIN_TYPES and k.shape == ():
        return None
    return b.trace(_spread, packed, padding, band=band, rows=height, columns=width)


def _written(x: Tensor, packed: Tensor, *, band: _Band) -> Tensor:
    batch, (rows, columns), (width,) = Batch(x), last_sizes(x, 2), last_sizes(packed, 1)
    new = _checked(_lines(batch, packed, 1 if band.height == 1 else 2), band, width, rows, columns)
    kept = tf.reshape(tf.range(rows * columns), [rows, columns]) + band.height * width
    lines = tf.concat([new, _lines(batch, x, 2)], 1)
    return batch.unstack(tf.gather(lines, band.places(rows, columns, kept), axis=1), rows, columns)


@RULES.add(
    "MatrixSetDiagV2",
    "MatrixSetDiagV3",
    action="replaced by Gather",
    when="All but the main diagonal. The diagonals must be constant.",
)
def matrix_set_diag(b: RepairBuilder, node: Node, x: Value, packed: Value, k: Value) -> Any:
    band = _band(b, node, k)
    if band.low == band.high == 0 and x.dtype in _BUILTIN_TYPES and k.shape == ():
        return None
    return b.trace(_written, x, packed, band=band)


@RULES.add("MatrixBandPart", action="replaced by a comparison of ranges, and Select", traced=True)
def matrix_band_part(x: Tensor, below: Tensor, above: Tensor) -> Tensor:
    batch, (rows, columns) = Batch(x), last_sizes(x, 2)
    below, above = tf.cast(below, tf.int32), tf.cast(above, tf.int32)
    offsets = tf.range(columns)[None, None] - tf.range(rows)[None, :, None]
    is_kept = (offsets >= -tf.where(below < 0, rows, below)) & (offsets <= tf.where(above < 0, columns, above))
    return batch.unstack(tf.where(is_kept, batch.stack(x), tf.zeros([], x.dtype)), rows, columns)


def _known_sizes(x: Any) -> list[Any]:
    if x.shape.rank is None:
        raise Declined("the rank of its input is unknown")
    return sizes(x)


@RULES.add("Diag", action="replaced by MatrixDiag", traced=True)
def diag(x: Tensor) -> Tensor:
    return tf.reshape(tf.linalg.diag(tf.reshape(x, [-1])), _known_sizes(x) * 2)


@RULES.add("DiagPart", action="replaced by Gather", traced=True)
def diag_part(x: Tensor) -> Tensor:
    half = _known_sizes(x)[: x.shape.rank // 2]
    count = tf.reduce_prod(half)
    return tf.reshape(tf.gather(tf.reshape(x, [count * count]), tf.range(count) * (count + 1)), half)
