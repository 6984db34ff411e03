"""Complex arithmetic on real and imaginary parts.

Each rule takes its operands apart and joins its results with a Bitcast. The next rule looks through that join, so
only those remain that a loop, a branch, a list, an output or an op without a rule reads. Ops that convert as they are
(`Real`, `Imag`, `ComplexAbs`, `Mul`, `Cast`, reshapes) change only when their input is already in parts.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import tensorflow as tf

from tfrewrite.ir import calls, clones
from tfrewrite.ir.graph import Node, Value
from tfrewrite.ir.module import Module
from tfrewrite.passes.context import Context
from tfrewrite.passes.repairs.repair_builder import RepairBuilder
from tfrewrite.passes.rule import RuleSet, Stage

RULES = RuleSet()

COMPLEX64 = (tf.complex64,)

# These convert as they are, so they are taken apart only to save a join.
_NATIVE = (
    *("Real", "Imag", "ComplexAbs", "Cast", "Mul", "Square", "Shape", "Size"),
    *("Reshape", "ExpandDims", "Squeeze", "BroadcastTo", "ZerosLike", "Fill", "StopGradient"),
)


class Parts(NamedTuple):
    real: Value
    imag: Value


def inline_complex_calls(module: Module, context: Context) -> bool:
    """Saves the joins at calls, where the rules will make any. The calls of signatures stay."""
    nodes = [node for node in module.walk() if calls.carries(node, tf.complex64)]
    ruled = {op for rule in context.rules if tf.complex64 in (rule.types or ()) for op in rule.ops}
    ruled -= {*_NATIVE, *(("RFFT", "RFFT2D") if context.can.has("RFFT2D") else ())}
    if not any(node.op in ruled for node in nodes):
        return False
    inlined = [node for node in nodes if calls.is_call(node) and node.body is not module.graph]
    for node in reversed(inlined):  # inner ones first, since inlining copies them
        clones.inline(node, node.bodies[0])
    return bool(inlined)


def join(b: RepairBuilder, parts: Parts) -> Value:
    return b.op("Bitcast", b.op("Pack", parts, axis=-1), type=tf.complex64)


def _joined(value: Value) -> Node | None:
    """The Pack that holds the parts of a join."""
    node = value.source().node
    if node.op != "Bitcast" or value.dtype != tf.complex64:
        return None
    pack = node.inputs[0].node
    is_join = pack.op == "Pack" and pack.attr("axis") == -1 and pack.attr("T") == tf.float32 and len(pack.inputs) == 2
    return pack if is_join else None


def _behind_identities(b: RepairBuilder, value: Value) -> Node:
    while True:
        b.wait_for(value.node.controls)
        if value.node.op not in ("Identity", "IdentityN"):
            return value.node
        value = value.node.inputs[value.index]


def _real_behind(b: RepairBuilder, value: Value) -> Value | None:
    """The real number that a complex one was cast from."""
    node = value.source().node
    if node.op != "Cast" or node.inputs[0].dtype.is_complex:
        return None
    return b.float(_behind_identities(b, value).inputs[0])


def split(b: RepairBuilder, value: Value) -> Parts:
    if pack := _joined(value):
        _behind_identities(b, value)
        b.wait_for(pack.controls)
        return Parts(*pack.inputs)
    if real := _real_behind(b, value):
        return Parts(real, b.zeros_like(real))
    if (array := b.known(value)) is not None:
        return Parts(b.float(array.real), b.float(array.imag))
    return Parts(b.op("Real", value), b.op("Imag", value))


def _converts(node: Node) -> bool:
    return node.op in _NATIVE and not any(map(_joined, node.inputs))


def multiply(b: RepairBuilder, x: Parts, y: Parts, product: Callable[[Value, Value], Value] | None = None) -> Parts:
    product = product or b.mul
    real = b.sub(product(x.real, y.real), product(x.imag, y.imag))
    return Parts(real, b.add(product(x.real, y.imag), product(x.imag, y.real)))


def _conjugate(b: RepairBuilder, x: Parts) -> Parts:
    return Parts(x.real, -x.imag)


def _scaled(b: RepairBuilder, x: Parts) -> tuple[Value, Parts, Value]:
    """A scale, x over it, and the squared magnitude of that, which neither overflows nor vanishes."""
    least = 1e-30 if b.context.can.has("COMPLEX_ABS") else 2**-14  # a GPU computes in fp16, where less is 0
    scale = b.clip(b.maximum(b.abs(x.real), b.abs(x.imag)), least, 1e30)
    unit = Parts(x.real / scale, x.imag / scale)
    return scale, unit, b.square(unit.real) + b.square(unit.imag)


def _magnitude(b: RepairBuilder, x: Parts) -> Value:
    scale, _, norm = _scaled(b, x)
    return scale * b.op("Sqrt", norm)


@RULES.add("Complex", action="carried as real and imaginary parts", types=COMPLEX64)
def make_complex(b: RepairBuilder, node: Node, real: Value, imag: Value) -> Value:
    return join(b, Parts(*b.broadcast(real, imag)))


@RULES.add(
    "Real",
    "Imag",
    "Cast",
    "Shape",
    "Size",
    action="read from real and imaginary parts",
    when="The input is in parts.",
    types=COMPLEX64,
)
def read_part(b: RepairBuilder, node: Node, x: Value) -> Value | list[Value] | None:
    dtype = node.outputs[0].dtype
    if _converts(node) or dtype in (tf.bool, tf.complex64, tf.complex128):
        return None
    parts = split(b, x)
    if node.op in ("Shape", "Size"):
        return b.like(node, [parts.real], tf.complex64, tf.float32)
    return parts.imag if node.op == "Imag" else b.cast(parts.real, dtype)


@RULES.add(
    *("Add", "AddV2", "AddN", "Sub", "Neg", "Sum", "Mean", "Cumsum", "Select", "SelectV2", "Fill", "ZerosLike"),
    *("Reshape", "ExpandDims", "Squeeze", "BroadcastTo", "Transpose", "Tile", "Roll", "ReverseV2", "StopGradient"),
    *("ConcatV2", "Pack", "Unpack", "Split", "SplitV", "Slice", "StridedSlice", "Gather", "GatherV2", "GatherNd"),
    *("Pad", "PadV2", "MirrorPad"),
    action="applied to real and imaginary parts",
    when="Complex",
    error=1e-6,
    types=COMPLEX64,
)
def on_each_part(b: RepairBuilder, node: Node, *inputs: Value) -> list[Value] | None:
    if _converts(node):
        return None
    pairs = [split(b, x) if x.dtype == tf.complex64 else (x, x) for x in inputs]
    real, imag = (b.like(node, operands, tf.complex64, tf.float32) for operands in zip(*pairs))
    return [join(b, Parts(*pair)) for pair in zip(real, imag)]


@RULES.add("Conj", "ConjugateTranspose", action="applied to real and imaginary parts", when="Complex", types=COMPLEX64)
def conjugate(b: RepairBuilder, node: Node, x: Value, *order: Value) -> Value:
    result = join(b, _conjugate(b, split(b, x)))
    return b.op("Transpose", result, *order) if order else result


@RULES.add(
    "ComplexAbs", "Angle", action="computed from real and imaginary parts", when="Complex", error=1e-6, types=COMPLEX64
)
def polar(b: RepairBuilder, node: Node, x: Value) -> Value | None:
    if _converts(node):
        return None
    parts = split(b, x)
    return _magnitude(b, parts) if node.op == "ComplexAbs" else _angle(b, parts)


def _angle(b: RepairBuilder, parts: Parts) -> Value:
    imag = parts.imag
    if imag.node.op == "Imag":  # LiteRT's FFT gives its real bins an imaginary -0, which would turn pi into -pi
        imag = b.select(b.op("Equal", imag, 0), 0, imag)
    return b.op("Atan2", imag, parts.real)


@RULES.add(
    "Mul", "Square", action="computed from real and imaginary parts", when="Complex", error=1e-6, types=COMPLEX64
)
def product(b: RepairBuilder, node: Node, *factors: Value) -> Value | None:
    if _converts(node):
        return None
    for factor, other in zip(factors, reversed(factors)):
        if real := _real_behind(b, factor):
            return join(b, Parts(*(b.mul(part, real) for part in split(b, other))))
    return join(b, multiply(b, split(b, factors[0]), split(b, factors[-1])))


@RULES.add(
    "RealDiv",
    "Div",
    "Reciprocal",
    action="computed from real and imaginary parts",
    when="Complex",
    error=1e-6,
    types=COMPLEX64,
)
def quotient(b: RepairBuilder, node: Node, *operands: Value) -> Value:
    top = split(b, operands[0] if len(operands) == 2 else b.constant(1, tf.complex64))
    if real := _real_behind(b, operands[-1]):
        return join(b, Parts(*(part / real for part in top)))
    scale, unit, norm = _scaled(b, split(b, operands[-1]))
    return join(b, Parts(*((part / norm) / scale for part in multiply(b, top, _conjugate(b, unit)))))


@RULES.add(
    "Exp",
    "Log",
    action="computed from real and imaginary parts",
    when="Complex",
    error=2e-6,
    types=COMPLEX64,
    guarded=True,
)
def exp_or_log(b: RepairBuilder, node: Node, x: Value) -> Value:
    parts = split(b, x)
    if node.op == "Log":
        return join(b, Parts(b.op("Log", _magnitude(b, parts)), _angle(b, parts)))
    radius = b.op("Exp", parts.real)
    imag = b.select(b.op("Equal", parts.imag, 0), parts.imag, radius * b.op("Sin", parts.imag))  # not inf * 0
    return join(b, Parts(radius * b.op("Cos", parts.imag), imag))


@RULES.add(
    "Sqrt",
    "Pow",
    action="computed from real and imaginary parts",
    when="Complex",
    error=1e-5,
    types=COMPLEX64,
    guarded=True,
)
def power(b: RepairBuilder, node: Node, x: Value, *exponents: Value) -> Value:
    exponent = exponents[0] if exponents else b.constant(0.5, tf.complex64)
    result = split(b, b.op("Exp", b.op("Log", x) * exponent))
    is_zero, at_zero = _is_zero(b, x), b.float(_is_zero(b, exponent))
    return join(b, Parts(b.select(is_zero, at_zero, result.real), b.select(is_zero, 0, result.imag)))


def _is_zero(b: RepairBuilder, x: Value) -> Value:
    return b.op("LogicalAnd", *(b.op("Equal", part, 0) for part in split(b, x)))


@RULES.add("DivNoNan", action="computed from real and imaginary parts", when="Complex", error=1e-6, types=COMPLEX64)
def quotient_or_zero(b: RepairBuilder, node: Node, x: Value, y: Value) -> Value:
    return b.select(_is_zero(b, y), 0, x / y)


@RULES.add("Sign", action="computed from real and imaginary parts", when="Complex", error=1e-6, types=COMPLEX64)
def sign(b: RepairBuilder, node: Node, x: Value) -> Value:
    """Of the scaled parts, since the magnitude itself may overflow."""
    _, unit, norm = _scaled(b, split(b, x))
    size = b.select(b.op("Equal", norm, 0), 1, b.op("Sqrt", norm))
    return join(b, Parts(unit.real / size, unit.imag / size))


@RULES.add(
    "Cast",
    action="computed its sign without complex128",
    when="The end of `tf.sign` of complex64, which TensorFlow computes in complex128",
    error=1e-6,
    types=(tf.complex128,),
    stage=Stage.BEFORE_LISTS,
)
def narrow_sign(b: RepairBuilder, node: Node, wide: Value) -> Value | None:
    """Cast(DivNoNan(z, Cast(ComplexAbs(z)))) with z = Cast(x) becomes Sign(x)."""
    if node.outputs[0].dtype != tf.complex64 or wide.node.op != "DivNoNan":
        return None
    z, size = (each.node for each in wide.node.inputs)
    if z.op != "Cast" or z.inputs[0].dtype != tf.complex64 or size.op != "Cast":
        return None
    magnitude = size.inputs[0].node
    return b.op("Sign", z.inputs[0]) if magnitude.op == "ComplexAbs" and magnitude.inputs[0].node is z else None


@RULES.add(
    *("MatMul", "BatchMatMul", "BatchMatMulV2", "Einsum"),
    action="replaced by real ones",
    when="Complex",
    error=1e-5,
    types=COMPLEX64,
)
def matrix_product(b: RepairBuilder, node: Node, *factors: Value) -> Value | list[Value] | None:
    if len(factors) == 1:
        return on_each_part(b, node, *factors)
    x, y = (
        _conjugate(b, split(b, factor)) if node.attr(adjoint) else split(b, factor)
        for factor, adjoint in zip(factors, ("adj_x", "adj_y"))
    )
    return join(b, multiply(b, x, y, lambda *pair: b.like(node, pair, tf.complex64, tf.float32)[0]))
