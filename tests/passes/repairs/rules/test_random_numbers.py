import itertools
import math
from collections import Counter

import numpy as np
import pytest
import tensorflow as tf

import tfrewrite
from tests.helpers import LiteRunner, assert_same, convert, floats, ints, run_saved_model, trace
from tests.helpers.repairs import assert_repairs

raw = tf.raw_ops
SEEDS = [(0, 0), (1, 2), (-5, 2**31 - 1), (-(2**31), 77)]


@pytest.mark.slow
def test_uniform_numbers_bit_for_bit():
    def program(seed, shape, limits):
        wide = tf.cast(seed, tf.int64) * 3**19
        return (
            tf.random.stateless_uniform(shape, seed),
            tf.random.stateless_uniform(shape, wide, -(2**31), 2**31 - 9, tf.int32),
            raw.StatelessRandomUniformInt(shape=shape, seed=wide, minval=limits[0], maxval=limits[1]),
            tf.random.split(seed, 3),
        )

    limits = (0, 10), (-7, 2**62 + 12345), (-(2**63), 2**63 - 1), (-(2**62), 2**62 + 2**61)
    cases = zip(SEEDS, [(0, 3), (1, 1), (7, 31), (30, 4)], limits)
    feeds = [{"seed": ints(a), "shape": ints(b), "limits": np.array(c, np.int64)} for a, b, c in cases]
    shapes = dict.fromkeys(feeds[0], (2,))
    assert_repairs("StatelessRandomUniformV2 StatelessRandomUniformInt", program, *feeds, shapes=shapes, error=0)


@pytest.mark.slow
def test_constant_seeds():
    def program(x):
        fixed = tf.random.stateless_uniform([3], tf.random.split([-1, 2])[1]) + x[0, 0]
        return fixed, tf.random.stateless_uniform(tf.shape(x), [3, -4]), tf.random.stateless_categorical(x, 9, [-5, 6])

    assert_repairs("StatelessRandomGetKeyCounter StatelessMultinomial", program, {"x": floats(2, 7)})


def test_counter_carries():
    def program(counter):
        key, counter = tf.constant([2**63 + 5], tf.uint64), tf.bitcast(counter, tf.uint64)
        return raw.StatelessRandomUniformV2(shape=[19], key=key, counter=counter, alg=1)

    feeds = [{"counter": np.array(each, np.int64)} for each in ((2**32 - 2, 0), (-2, 2**32 - 1), (-1, -1))]
    assert_repairs("StatelessRandomUniformV2", program, *feeds, shapes={"counter": [2]})


@pytest.mark.slow
def test_normals_and_shuffles():
    def program(seed, x):
        drawn = tf.random.stateless_normal(tf.shape(x), seed), tf.random.stateless_truncated_normal(tf.shape(x), seed)
        return *drawn, tf.random.experimental.stateless_shuffle(x, seed)

    feeds = [{"seed": ints(seed), "x": floats(n, 3)} for seed in SEEDS for n in (0, 1, 2, 7, 500)]
    assert_repairs("StatelessRandomNormalV2 StatelessTruncatedNormalV2 StatelessShuffle", program, *feeds)


@pytest.mark.slow
def test_other_floats():
    def program(seed):
        halves = [tf.random.stateless_uniform([99], seed, dtype=dtype) for dtype in (tf.float16, tf.bfloat16)]
        doubles = [
            draw([99], seed, dtype=tf.float64) for draw in (tf.random.stateless_uniform, tf.random.stateless_normal)
        ]
        return [tf.cast(each, tf.float32) for each in (*halves, *doubles)]

    feeds = [{"seed": ints(seed)} for seed in SEEDS]
    assert_repairs("StatelessRandomUniformV2", program, *feeds, shapes={"seed": [2]}, error=1e-4, narrow_float64=True)


@pytest.mark.slow
def test_generator_goes_on_between_calls(tmp_path):
    model = tf.Module()
    model.generator = tf.random.Generator.from_state([-700, 5, 9], "philox")

    @tf.function(input_signature=[tf.TensorSpec([None], name="x")])
    def draw(x):
        return {"first": model.generator.uniform(tf.shape(x)), "second": model.generator.uniform([3])}

    tf.saved_model.save(model, str(tmp_path), draw)
    feeds, runner = [{"x": floats(n)} for n in (2, 5, 1)], LiteRunner(convert(tfrewrite.rewrite(tmp_path)))
    for feed, wanted in zip(feeds, run_saved_model(tmp_path, feeds)):
        assert_same(runner(**feed), wanted, 0, 0)


@pytest.mark.slow
def test_categorical():
    def program(seed, logits, count):
        return [tf.random.stateless_categorical(logits, each, seed) for each in (1, count)]

    masked = floats(3, 6)
    masked[0, :4], masked[1, 2:], masked[2] = -np.inf, np.nan, -np.inf
    cases = (floats(4, 7), 9), (masked, 5), (floats(1, 1), 2), (floats(1, 50_000), 100), (floats(0, 3), 2)
    feeds = [{"seed": ints(seed), "logits": x, "count": ints(n)} for seed in SEEDS for x, n in cases]
    assert_repairs("StatelessMultinomial", program, *feeds)


@pytest.fixture(scope="module")
def draws():
    def program(n, high):
        small = [tf.random.uniform([n], -3, high, tf.int32, seed=seed) for seed in (1, 2)]
        large = tf.random.uniform([n], 0, 2**50, tf.int64, seed=3)
        return *small, large, tf.random.truncated_normal([n], seed=4), tf.random.shuffle(tf.range(high), seed=5)

    graph_def, config = trace(program, {"n": ints(1), "high": ints(4)})
    runner = LiteRunner(convert(tfrewrite.rewrite(graph_def, config)))
    return lambda n, high=4: list(map(runner(n=ints(n), high=ints(high)).get, config.output_arrays))


def assert_even(samples, kinds):
    """Pearson's test, at five standard deviations."""
    counts = Counter(samples)
    assert set(counts) == set(kinds)
    mean = sum(counts.values()) / len(counts)
    assert sum((count - mean) ** 2 / mean for count in counts.values()) < len(counts) + 5 * math.sqrt(2 * len(counts))


def test_integers_are_uniform_and_independent(draws):
    first, second, large, *_ = draws(20_000)
    assert_even(zip(first.tolist(), second.tolist()), itertools.product(range(-3, 4), repeat=2))
    assert_even(zip((large % 8).tolist(), (large >> 47).tolist()), itertools.product(range(8), repeat=2))
    with pytest.raises(RuntimeError):
        draws(1, -3)


def test_truncated_normal_has_its_distribution(draws):
    quantiles = np.vectorize(math.erf)(draws(20_000)[3] / math.sqrt(2)) / math.erf(math.sqrt(2))
    assert_even(np.floor(quantiles * 20).tolist(), range(-20, 20))


def test_every_order_is_as_likely(draws):
    assert_even((tuple(draws(1)[4]) for _ in range(1200)), itertools.permutations(range(4)))
