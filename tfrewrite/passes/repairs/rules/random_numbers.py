"""Random ops. A stateless one gives the numbers of TensorFlow's CPU kernel, and a stateful one its distribution."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from tfrewrite.ir.analysis import evaluator
from tfrewrite.ir.facts import is_static
from tfrewrite.ir.graph import Node, Value
from tfrewrite.ops import Tensor
from tfrewrite.ops.control import failing_if, iterate
from tfrewrite.ops.floats import as_float, is_finite
from tfrewrite.ops.philox import Stream, advanced, fractions, unsigned
from tfrewrite.ops.shapes import sizes, unstacked
from tfrewrite.passes.repairs.repair_builder import LARGEST, MAX_TABLE_SIZE, RepairBuilder
from tfrewrite.passes.rule import RuleSet, Stage
from tfrewrite.support.diagnostics import Declined

RULES = RuleSet()

_PHILOX, _THREEFRY = 1, 2
_FRACTION_BITS = {tf.float32: 23, tf.float16: 10, tf.bfloat16: 7}
_TRUNCATION = 2.0
_BLOCKS_RESERVED = 256
"""For each four truncated normals, and for each number that a Generator draws."""
_BLOCKS_TRIED = 4
"""Of their 16 candidates, fewer than 4 are within bounds once in 10^14 times."""
_WEIGHT_SCALE = 2.0**38
_MAX_COMPARED_SAMPLES = 4
_SAME_NUMBERS = "replaced by Philox in integer arithmetic"

# Distributions. Each takes a source of words, a count and a type, and returns a vector.


def _uniform(source: Tensor, count: Tensor, dtype: tf.DType) -> Tensor:
    if dtype == tf.float64:  # of two words, and rounded to float32
        high, low = unstacked(tf.reshape(source.words(2 * count), [count, 2]), 2, axis=1)
        return tf.minimum(fractions(high, 20) + as_float(unsigned(low)) * 2.0**-52, 1 - 2.0**-24)
    return fractions(source.words(count), _FRACTION_BITS[dtype])


def _box_muller(uniform: Tensor) -> Tensor:
    first, second = tf.unstack(tf.reshape(uniform, [-1, 2]), 2, axis=1)
    radius, angle = tf.sqrt(-2 * tf.math.log(tf.maximum(first, 1e-7))), second * (2 * math.pi)
    return tf.reshape(tf.stack([tf.sin(angle) * radius, tf.cos(angle) * radius], 1), [-1])


def _normal(source: Tensor, count: Tensor, dtype: tf.DType) -> Tensor:
    return _box_muller(_uniform(source, count // 2 * 2 + 2, dtype if dtype == tf.float64 else tf.float32))[:count]


def _truncated_normal(stream: Stream, count: Tensor, dtype: tf.DType) -> Tensor:
    numbers = tf.cast(tf.range(count // 4 + 1), tf.int64)[:, None] * _BLOCKS_RESERVED + list(range(_BLOCKS_TRIED))
    candidates = tf.reshape(_box_muller(fractions(stream.blocks(tf.reshape(numbers, [-1])))), [-1, 4 * _BLOCKS_TRIED])
    first_accepted = tf.math.top_k(as_float(tf.abs(candidates) < _TRUNCATION), 4).indices
    return tf.reshape(tf.gather(candidates, first_accepted, batch_dims=1), [-1])[:count]


def _any_integers(source: Tensor, count: Tensor, dtype: tf.DType) -> Tensor:
    if dtype.size == 4:
        return tf.bitcast(source.words(count), dtype)
    return tf.bitcast(tf.reshape(source.words(2 * count), [count, 2]), dtype)


def _integers(source: Tensor, count: Tensor, dtype: tf.DType, low: Tensor, high: Tensor) -> Tensor:
    """`low` plus an unsigned number modulo the span."""
    low, high = tf.cast(low, tf.int64), tf.cast(high, tf.int64)
    span = failing_if((low >= high) & (count > 0), tf.where(low < high, high - low, tf.ones_like(low)))
    if dtype == tf.int32:
        return low + unsigned(source.words(count)) % span
    numbers, is_wide = _any_integers(source, count + 1, tf.int64), span < 0
    modulus = tf.where(is_wide, tf.ones_like(span), span)
    # A negative number stands for itself plus 2^64. Each sum is kept below the modulus, or it would overflow.
    half = (0 - tf.constant(-(2**63), tf.int64) % modulus) % modulus
    wrap = (half - (modulus - half)) % modulus
    rest = tf.where(numbers < 0, (numbers % modulus - (modulus - wrap)) % modulus, numbers % modulus)
    wide_rest = tf.where((numbers < 0) & (numbers >= span), numbers - span, numbers)
    return (low + tf.where(is_wide, wide_rest, rest))[:count]


_DISTRIBUTIONS: dict[str, Callable[..., Any]] = {
    "StatelessRandomUniform": _uniform,
    "StatelessRandomNormal": _normal,
    "StatelessTruncatedNormal": _truncated_normal,
    "StatelessRandomUniformInt": _integers,
    "StatelessRandomUniformFullInt": _any_integers,
}


def _count(shape: Tensor) -> Tensor:
    known = tf.get_static_value(shape)
    return tf.reduce_prod(shape) if known is None else tf.constant(math.prod(known.tolist()))


def _filled(
    distribution: Callable[..., Tensor], source: Tensor, shape: Tensor, dtype: tf.DType, *limits: Tensor
) -> Tensor:
    shape = tf.cast(shape, tf.int32)
    return tf.cast(tf.reshape(distribution(source, _count(shape), dtype, *limits), shape), dtype)


def _stream(key: Tensor, counter: Tensor, algorithm: Tensor) -> Stream:
    known = tf.get_static_value(algorithm)
    if known == _THREEFRY:
        raise Declined("it uses ThreeFry, which only XLA has")
    words = tf.reshape(tf.bitcast(key, tf.int32), [2])
    words = failing_if(tf.equal(algorithm, _THREEFRY), words) if known is None else words
    return Stream(words, tf.bitcast(counter, tf.int64)[:2])


def _drawn(shape: Tensor, *operands: Tensor, op: str, dtype: tf.DType) -> Tensor:
    if op.endswith("V2"):
        return _filled(_DISTRIBUTIONS[op[:-2]], _stream(*operands[:3]), shape, dtype, *operands[3:])
    return _filled(_DISTRIBUTIONS[op], Stream.seeded(operands[0]), shape, dtype, *operands[1:])


def _draw(b: RepairBuilder, node: Node) -> Any:
    return b.trace(_drawn, *node.inputs, op=node.op, dtype=node.outputs[0].dtype)


def _both_versions(*names: str) -> list[str]:
    return [f"Stateless{name}{version}" for name in names for version in ("", "V2")]


@RULES.add(
    *_both_versions("RandomUniform", "RandomUniformInt", "RandomUniformFullInt", "RandomNormal", "TruncatedNormal"),
    *("StatelessRandomGetKeyCounter", "StatelessMultinomial", "StatelessShuffle"),
    action="replaced by its numbers",
    when="All its operands are constant. The converter folds no random op.",
    stage=Stage.BEFORE_LISTS,
)
def fixed_draw(b: RepairBuilder, node: Node, *operands: Value) -> list[Value] | None:
    shape = node.outputs[0].shape
    if not is_static(shape) or math.prod(shape) > MAX_TABLE_SIZE:  # type: ignore[arg-type]
        return None
    arrays = [b.known(each) for each in operands]
    if any(each is None for each in arrays):
        return None
    drawn = evaluator.evaluate(node, arrays, b.context.options.time_limit)
    return None if drawn is None else [b.constant(array, value.dtype) for array, value in zip(drawn, node.outputs)]


@RULES.add(*_both_versions("RandomUniform", "RandomUniformInt", "RandomUniformFullInt"), action=_SAME_NUMBERS)
def stateless_uniform(b: RepairBuilder, node: Node, *_: Value) -> Any:
    return None if node.outputs[0].dtype == tf.float64 else _draw(b, node)


@RULES.add(*_both_versions("RandomNormal", "TruncatedNormal"), action=_SAME_NUMBERS, error=1e-5)
def stateless_normal(b: RepairBuilder, node: Node, *_: Value) -> Any:
    return None if node.outputs[0].dtype == tf.float64 else _draw(b, node)


@RULES.add(
    *_both_versions("RandomUniform", "RandomNormal", "TruncatedNormal"),
    action=_SAME_NUMBERS,
    when="float64, with `--narrow_float64`. Not truncated normals.",
    error=1e-4,
    types=(tf.float64,),
    stage=Stage.BEFORE_LISTS,
)
def stateless_doubles(b: RepairBuilder, node: Node, *_: Value) -> Any:
    """Before it is narrowed: the op for float32 draws other numbers."""
    if not b.context.options.narrow_float64:
        return None
    if "Truncated" in node.op:
        raise Declined("in float32 it draws other numbers")
    return _draw(b, node)


@RULES.add(
    "RngReadAndSkip", action="replaced by a read and a write of its state", when="A Philox `tf.random.Generator`"
)
def rng_read_and_skip(b: RepairBuilder, node: Node, variable: Value, algorithm: Value, count: Value) -> Value:
    if b.required(algorithm, "algorithm") != _PHILOX:
        raise Declined("its algorithm is not Philox")
    state = b.op("ReadVariableOp", variable, dtype=tf.int64)
    b.wait_for([b.node("AssignVariableOp", variable, *b.trace(_advanced, state, count))])
    return b.reshape(state, [3])


def _advanced(state: Tensor, count: Tensor) -> Tensor:
    counter = tf.reshape(state, [3])[:2]
    moved = advanced(counter, tf.bitcast(count, tf.int64) * _BLOCKS_RESERVED)
    return tf.concat([moved, tf.reshape(state, [3])[2:]], 0)


def _key_and_counter(seed: Tensor) -> Tensor:
    key, counter = Stream.seeded(seed)
    return tf.bitcast(tf.reshape(key, [1, 2]), tf.uint64), tf.bitcast(counter, tf.uint64)


@RULES.add(
    *("StatelessRandomGetKeyCounter", "StatelessRandomGetKeyCounterAlg", "StatelessRandomGetAlg"), action=_SAME_NUMBERS
)
def key_and_counter(b: RepairBuilder, node: Node, *seed: Value) -> list[Value]:
    algorithm = [b.constant(_PHILOX)] if node.op.endswith("Alg") else []
    return [*(b.trace(_key_and_counter, *seed) if seed else ()), *algorithm]


def _entries_up_to(totals: Tensor, targets: Tensor) -> Tensor:
    """For each target, how many of its row's rising totals do not exceed it."""
    classes, samples = sizes(totals)[1], targets.shape[1]
    if samples is not None and samples <= _MAX_COMPARED_SAMPLES:
        return tf.reduce_sum(tf.cast(totals[:, None] <= targets[:, :, None], tf.int32), 2)

    def halve(_: Tensor, found: Tensor, stride: Tensor) -> list[Tensor]:
        stride = (stride + 1) // 2
        tried = tf.minimum(found + stride, classes)
        return [tf.where(tf.gather(totals, tried - 1, batch_dims=1) <= targets, tried, found), stride]

    none = tf.fill(tf.shape(targets), 0)
    return iterate(lambda _, found, stride: stride > 1, halve, none, tf.convert_to_tensor(classes + 1))[0]


@RULES.add(
    "StatelessMultinomial",
    action=_SAME_NUMBERS,
    when="As on one thread: TensorFlow's own draws change when it splits a large batch between threads.",
    traced=True,
)
def stateless_multinomial(logits: Tensor, samples: Tensor, seed: Tensor, *, output_dtype: tf.DType) -> Tensor:
    """TensorFlow sums the weights in float64. In float32 a large vocabulary would often differ, so they are int64."""
    logits = as_float(tf.ensure_shape(logits, [None, None]))
    rows, counts = sizes(logits)[0], is_finite(logits)
    logits = tf.where(counts, logits, -LARGEST)
    weights = tf.where(counts, tf.exp(logits - tf.reduce_max(logits, 1, keepdims=True)), 0.0)
    totals = tf.cumsum(tf.cast(weights * _WEIGHT_SCALE, tf.int64), 1)
    high, low = unstacked(tf.reshape(Stream.seeded(seed).words(2 * rows * samples), [rows, samples, 2]), 2, axis=2)
    # The first 31 bits of the float64 that these two words make.
    share = high % 2**20 * 2**11 + tf.bitwise.right_shift(low, 21) % 2**11
    total_low, total_high = unstacked(tf.bitcast(totals[:, -1:], tf.int32), 2, axis=2)
    rest = tf.cast(as_float(unsigned(total_low)) * as_float(share) * 2.0**-31, tf.int64)
    targets = tf.minimum(tf.cast(2 * total_high, tf.int64) * tf.cast(share, tf.int64) + rest, totals[:, -1:] - 1)
    chosen = _entries_up_to(totals, tf.reshape(tf.maximum(targets, 0), [rows, samples]))
    return tf.cast(tf.reshape(chosen, [rows, samples]), output_dtype)


def _in_order(x: Tensor, order: Callable[[Tensor], Tensor]) -> Tensor:
    if x.shape.rank == 0:
        return x
    return tf.gather(x, order(tf.shape(x)[0]))


@RULES.add("StatelessShuffle", action=_SAME_NUMBERS, traced=True)
def stateless_shuffle(x: Tensor, key: Tensor, counter: Tensor, algorithm: Tensor) -> Tensor:
    """Step i of TensorFlow's shuffle swaps entries i and j(i). What each one finds is traced back for all at once."""

    def order(n: Tensor) -> Tensor:
        steps = tf.range(n + 1)  # one more, which swaps with itself, so that nothing is empty
        spans = tf.cast(tf.maximum(n - steps, 1), tf.int64)
        targets = steps + tf.cast(unsigned(_stream(key, counter, algorithm).words(n + 1)) % spans, tf.int32)
        last_writer = tf.math.unsorted_segment_max(tf.where(targets > steps, steps, -1), targets, n + 1)
        parents = tf.reshape(tf.where(last_writer < 0, steps, last_writer), [n + 1])
        carried, _ = iterate(
            lambda k, _, reach: reach < n, lambda k, at, reach: [tf.gather(at, at), reach * 2], parents, tf.constant(1)
        )
        negated, by_target = tf.math.top_k(0 - targets, n + 1)
        is_repeat = tf.equal(negated, tf.concat([[1], negated[:-1]], 0))
        found = tf.where(is_repeat, tf.gather(carried, tf.concat([[0], by_target[:-1]], 0)), 0 - negated)
        return tf.scatter_nd(by_target[:, None], found, [n + 1])[:n]

    return _in_order(x, order)


class _Builtin:
    """LiteRT's own generator, which gives only floats."""

    def __init__(self, seed: int, seed2: int) -> None:
        self._seeds = {"seed": seed, "seed2": seed2}

    def fractions(self, count: Tensor) -> Tensor:
        return tf.raw_ops.RandomUniform(shape=[count], dtype=tf.float32, **self._seeds)

    def words(self, count: Tensor) -> Tensor:
        pieces = tf.cast(self.fractions(2 * count) * 2.0**16, tf.int32)
        return (pieces[:count] - 2**15) * 2**16 + pieces[count:]


_SAME_DISTRIBUTION = "drawn from RandomUniform"
_OTHER_NUMBERS = "The distribution is kept, and not the numbers."


@RULES.add("RandomUniformInt", action=_SAME_DISTRIBUTION, when=_OTHER_NUMBERS, traced=True)
def random_uniform_int(shape: Any, low: Any, high: Any, *, seed: int, seed2: int) -> Any:
    return _filled(_integers, _Builtin(seed, seed2), shape, low.dtype, low, high)


@RULES.add("TruncatedNormal", action=_SAME_DISTRIBUTION, when=_OTHER_NUMBERS, types=tuple(_FRACTION_BITS), traced=True)
def truncated_normal(shape: Tensor, *, dtype: tf.DType, seed: int, seed2: int) -> Tensor:
    def quantiles(source: _Builtin, count: Tensor, _: tf.DType) -> Tensor:
        reach = math.erf(_TRUNCATION / math.sqrt(2)) - 1e-6  # so that no rounding passes the bound
        return math.sqrt(2) * tf.math.erfinv((2 * source.fractions(count) - 1) * reach)

    return _filled(quantiles, _Builtin(seed, seed2), shape, dtype)


@RULES.add("RandomShuffle", action=_SAME_DISTRIBUTION, when=_OTHER_NUMBERS, traced=True)
def random_shuffle(x: Tensor, *, seed: int, seed2: int) -> Tensor:
    return _in_order(x, lambda n: tf.math.top_k(_Builtin(seed, seed2).words(n + 1)[:n], n).indices)
