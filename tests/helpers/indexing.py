"""For the rules whose results have sizes that depend on the data."""

import numpy as np
import pytest
import tensorflow as tf

from tests.helpers import assert_rewrites, trace
from tests.helpers.repairs import assert_repairs
from tests.helpers.running import GraphRunner, LiteRunner, convert

EDGES = np.array([0, -0.0, np.inf, -np.inf, np.finfo(np.float32).max, np.finfo(np.float32).min, 1, -2], np.float32)


def longs(value):
    return np.array(value, np.int64)


def generators(*sizes):
    return [(np.random.default_rng(seed), size) for seed, size in enumerate(sizes)]


def sparse_feed(rng, shape, name="a", density=0.5, shuffled=False):
    """Whole numbers as floats, so that there are ties and sums of zero."""
    indices = np.argwhere(rng.random(shape) < density)
    indices = rng.permutation(indices) if shuffled else indices
    values = rng.integers(-3, 4, len(indices)).astype(np.float32)
    return {f"{name}_indices": indices, f"{name}_values": values, f"{name}_shape": longs(shape)}


def parts(inputs, name="a"):
    return [inputs[f"{name}_{part}"] for part in ("indices", "values", "shape")]


def raw(op, *operands, **attrs):
    """A raw op with its operands by position."""
    function = getattr(tf.raw_ops, op)
    return function(**dict(zip(function.__wrapped__.__code__.co_varnames, operands)), **attrs)


def assert_matches(ops, program, feeds, bad=(), shapes=None, pinned=(), error=None):
    """`assert_repairs`, and again with the static shapes of each `pinned` feed. `bad` changes of the first fail."""

    def flattened(**inputs):
        return tf.nest.flatten(program(**inputs))

    result = assert_repairs(ops, flattened, *feeds, shapes=shapes, error=error)
    if bad:
        graph_def, config = trace(flattened, feeds[0], shapes)
        original, flatbuffer = GraphRunner(graph_def, config.output_arrays), convert(result)
        for change in bad:
            with pytest.raises(tf.errors.OpError):
                original(**feeds[0] | change)
            with pytest.raises(RuntimeError):
                LiteRunner(flatbuffer)(**feeds[0] | change)
    for feed in pinned:
        shapes = {name: np.shape(value) for name, value in feed.items()}
        assert_rewrites(*trace(flattened, feed, shapes), [feed], rtol=5e-6, atol=5e-6)
