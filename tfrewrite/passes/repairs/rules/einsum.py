"""The forms of Einsum that the converter does not take."""

from __future__ import annotations

import math

import tensorflow as tf

from tfrewrite.ir.analysis.size_rules import einsum_labels
from tfrewrite.ir.graph import Node
from tfrewrite.ops import Tensor
from tfrewrite.ops.shapes import sizes
from tfrewrite.passes.rule import RuleSet
from tfrewrite.support.diagnostics import Declined

RULES = RuleSet()

_MAX_PRODUCT_RANK = 5

Labels = list[str | int]
"""The axes of an ellipsis are numbered from its end."""


def _needs_repair(node: Node) -> bool:
    terms = node.attr("equation").replace("...", "").replace("->", ",").split(",")
    if len(node.inputs) != 2 or node.attr("T") != tf.float32:
        return node.attr("T") in (tf.float32, tf.int32, tf.int64)
    is_plain = all(term.count(label) == 1 and "".join(terms).count(label) > 1 for term in terms for label in term)
    left, right, result = map(set, terms)
    is_plain &= bool(left - result and left - right and right - left)  # a sum, rows and columns
    shapes = [x.shape for x in (*node.inputs, *node.outputs)]
    return not is_plain or any(not s or len(s) > _MAX_PRODUCT_RANK or None in s[1:] for s in shapes)


def _with_rank(x: Tensor, term: str) -> Tensor:
    """A term without an ellipsis says what the rank is."""
    if x.shape.rank is not None:
        return x
    if "..." in term:
        raise Declined("the rank of its input is unknown")
    return tf.reshape(x, tf.reshape(tf.shape(x), [len(term)]))


def _arranged(x: Tensor, labels: Labels, wanted: Labels) -> Tensor:
    return x if labels == wanted else tf.transpose(x, [labels.index(label) for label in wanted])


def _reduced(x: Tensor, labels: Labels, needed: Labels) -> tuple[Tensor, Labels]:
    """Takes the diagonal of each label that repeats, and sums those that nothing else has."""
    while (label := next((each for each in labels if labels.count(each) > 1), None)) is not None:
        pair = [axis for axis, each in enumerate(labels) if each == label][:2]
        rest = [axis for axis in range(len(labels)) if axis not in pair]
        x, labels = tf.linalg.diag_part(tf.transpose(x, rest + pair)), [*(labels[axis] for axis in rest), label]
    summed = [axis for axis, label in enumerate(labels) if label not in needed]
    return tf.reduce_sum(x, summed) if summed else x, [label for label in labels if label in needed]


def _as_matrices(x: Tensor, labels: Labels, batch: Labels, rows: Labels, columns: Labels) -> Tensor:
    size = dict(zip(labels, sizes(x)))
    shape = [*(size[label] for label in batch), *(math.prod(size[each] for each in side) for side in (rows, columns))]
    return tf.reshape(_arranged(x, labels, batch + rows + columns), shape)


@RULES.add(
    "Einsum",
    action="replaced by Transpose, Sum and a matrix product",
    when="No product of two matrices, integers, a label that repeats or that only one operand has, "
    "an unknown size past the batch, a scalar, or rank 6 or more",
    error=1e-5,
    traced=True,
    only_if=_needs_repair,
)
def einsum(operands: list[Tensor], *, equation: str) -> Tensor:
    terms, _, result = equation.partition("->")
    operands = [_with_rank(x, term) for term, x in zip(terms.split(","), operands, strict=True)]
    given = [einsum_labels(term, x.shape.rank) for term, x in zip(terms.split(","), operands, strict=True)]
    spread = max(sum(isinstance(label, int) for label in labels) for labels in given)
    wanted = einsum_labels(result, len(result.replace("...", "")) + spread)
    if len(set(wanted)) < len(wanted):
        raise Declined("a label repeats in its result")
    if len(operands) == 1:
        return _arranged(*_reduced(operands[0], given[0], wanted), wanted)
    (x, left), (y, right) = (_reduced(operands[side], given[side], wanted + given[1 - side]) for side in (0, 1))
    batch = [label for label in wanted if label in left and label in right]
    summed = [label for label in left if label not in wanted]
    rows, columns = ([label for label in one if label not in other] for one, other in ((left, right), (right, left)))
    product = tf.matmul(_as_matrices(x, left, batch, rows, summed), _as_matrices(y, right, batch, summed, columns))
    size = dict(zip(left + right, sizes(x) + sizes(y)))
    shape = [*sizes(product)[:-2], *(size[label] for label in rows + columns)]
    return _arranged(tf.reshape(product, tf.stack(shape) if shape else []), batch + rows + columns, wanted)
