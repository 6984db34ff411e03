import numpy as np
import pytest
import tensorflow as tf

import tfrewrite
from tests.helpers import assert_same, ints
from tests.helpers.indexing import EDGES, assert_matches, generators, longs, raw
from tests.helpers.running import LiteRunner, convert, run_saved_model

KINDS = ("Update", "Add", "Sub", "Min", "Max")
FEEDS = [
    {
        "x": rng.choice(EDGES, (rows, 2, 3)),
        "at": rng.integers(0, [rows, 2], (count, 2)),
        "new": rng.normal(size=(count, 3)).astype(np.float32),
    }
    for rng, (rows, count) in generators((3, 12), (1, 1), (4, 0), (30, 5))
]


@pytest.mark.slow
def test_repeated_indices_and_infinite_entries():
    def program(x, at, new):
        return [
            *(raw(f"TensorScatter{kind}", x, at, new) for kind in KINDS),
            *(
                raw(f"TensorScatter{kind}", tf.cast(x > 0, tf.int64), at, tf.cast(new * 9, tf.int64))
                for kind in KINDS[:2]
            ),
            raw(
                "TensorScatterUpdate", x > 0, tf.cast(at[:, :1, None], tf.int32), tf.stack([new, -new], 1)[:, None] > 0
            ),
            raw("ScatterNdNonAliasingAdd", x, at, new),
        ]

    ops = " ".join(f"TensorScatter{kind}" for kind in KINDS)
    bad = [{"at": longs([[0, 2]] * 12)}, {"at": longs([[-1, 0]] * 12)}, {"at": longs([[2**32, 0]] * 12)}]
    assert_matches(f"{ops} ScatterNdNonAliasingAdd", program, FEEDS, bad)


def test_bad_indices_can_be_ignored():
    def program(x, at, new):
        policy, at = {"bad_indices_policy": "IGNORE"}, at * 2 - 1
        return (
            [raw(f"TensorScatter{kind}", x, at + longs([0, 1]), new, **policy) for kind in ("Update", "Max")],
            raw("ScatterNd", at, new, tf.shape(x, tf.int64), **policy),
        )

    assert_matches("TensorScatterUpdate TensorScatterMax ScatterNd", program, FEEDS, shapes={"at": None})


def test_sparse_to_dense_of_bools_and_high_ranks():
    def program(x, **_):
        at, deep = tf.where(x > 0), tf.reshape(x, [-1, 1, 2, 1, 3])
        return (
            raw("SparseToDense", at, tf.shape(x, tf.int64), True, False),
            raw("SparseToDense", tf.where(deep > 0), tf.shape(deep, tf.int64), tf.gather_nd(x, at), -1.0),
        )

    assert_matches("SparseToDense", program, FEEDS)


@pytest.mark.slow
def test_variables_keep_what_was_scattered(tmp_path):
    root = tf.Module()
    root.v = tf.Variable(np.ones((4, 3), np.float32))

    @tf.function(input_signature=[tf.TensorSpec([None], tf.int32, "at"), tf.TensorSpec([None, 3], tf.float32, "new")])
    def serve(at, new):
        seen = {}
        for kind in (*KINDS, "Mul", "Div", *(f"Nd{kind}" for kind in KINDS)):
            indices = at[:, None] if "Nd" in kind else at
            raw(f"ResourceScatter{kind}", root.v.handle, indices, 2.0 if kind == "Mul" else new + len(seen))
            seen[kind], at = root.v.read_value(), (at + 1) % 4
        return seen

    tf.saved_model.save(root, tmp_path, serve)
    feeds = [{"at": ints(at), "new": np.random.default_rng(0).random((len(at), 3), "f")} for at in ([1, 3, 1], [0], [])]
    runner = LiteRunner(convert(tfrewrite.rewrite(tmp_path)))
    for feed, wanted in zip(feeds, run_saved_model(tmp_path, feeds)):
        assert_same(runner(**feed), wanted)
