import numpy as np
import pytest
import tensorflow as tf

import tfrewrite
from tests.helpers import (
    GraphRunner,
    LiteRunner,
    assert_rewrites,
    assert_same,
    convert,
    convert_saved_model,
    floats,
    ints,
    ops_in,
    run_saved_model,
    trace,
)
from tests.helpers.repairs import notes_of


def doubles(*shape):
    return floats(*shape).astype(np.float64)


def assert_narrows(program, *feeds, shapes=None, **options):
    graph_def, config = trace(program, feeds[0], shapes)
    result = assert_rewrites(graph_def, config, feeds, narrow_float64=True, **options)
    wanted, got = GraphRunner(graph_def, config.output_arrays)(**feeds[0]), LiteRunner(convert(result))(**feeds[0])
    assert {name: value.dtype for name, value in got.items()} == {name: value.dtype for name, value in wanted.items()}
    return result


@pytest.mark.parametrize("repair_ops", [True, False])
@pytest.mark.parametrize("shape", [[None, 3], [4, 3]])
def test_loops_branches_lists_and_calls(repair_ops, shape):
    def program(x):
        cell = tf.function(lambda state, row: tf.tanh(tf.linalg.matvec(doubles(3, 3), state) + row))
        states = tf.scan(cell, x, tf.zeros(3, tf.float64))
        return tf.cond(x[0, 0] > 0, lambda: states * 2, lambda: -states), tf.argmax(states), tf.gather(x, 1), x

    feeds = {"x": doubles(4, 3)}, {"x": -doubles(4, 3)}
    result = assert_narrows(program, *feeds, shapes={"x": shape}, repair_ops=repair_ops)
    assert "Bitcast" not in ops_in(result.graph_def)


def test_complex128_and_repairs_after_narrowing():
    def program(x):
        return tf.signal.irfft(tf.signal.rfft(x, [6]) * 1j, [6]), tf.math.erf(x), tf.cast(x + 1, tf.float32)

    assert_narrows(program, {"x": doubles(2, 6)})


def test_bitcast_keeps_its_bits():
    feed = {"x": doubles(3)}
    assert_rewrites(*trace(lambda x: (tf.bitcast(x, tf.int64), x * x), feed), [feed], narrow_float64=True)


def test_constants_beyond_float32_are_clamped():
    graph_def, config = trace(lambda x: x / (tf.abs(x) + 1e-300), {"x": doubles(2)})
    assert "clamped" in notes_of(graph_def, config, narrow_float64=True).warnings[0]
    assert_rewrites(graph_def, config, [{"x": np.array([0.0, -2.0])}], narrow_float64=True)


def test_off_by_default():
    assert not notes_of(*trace(lambda x: x * x, {"x": doubles(2)})).repairs


@pytest.mark.slow
def test_saved_model_keeps_variables_and_functions(tmp_path):
    model = tf.Module()
    model.table, model.total = tf.Variable(doubles(5, 3)), tf.Variable(doubles(3))
    model.square = tf.function(lambda x: x * x, input_signature=[tf.TensorSpec([None, 3], tf.float64)])

    @tf.function(input_signature=[tf.TensorSpec([None, 3], tf.float64, "x"), tf.TensorSpec([None], tf.int32, "ids")])
    def serve(x, ids):
        rows = model.square(x) + tf.gather(model.table, ids)
        return {"y": rows + model.total.assign_add(tf.reduce_sum(rows, 0))}

    tf.saved_model.save(model, str(tmp_path / "in"), serve)
    tfrewrite.rewrite(tmp_path / "in", narrow_float64=True).save(tmp_path / "out")
    feeds = [{"x": doubles(n, 3), "ids": ints(range(n))} for n in (2, 3)]
    run = LiteRunner(convert_saved_model(tmp_path / "out"))
    for feed, wanted, got in zip(feeds, *(run_saved_model(tmp_path / name, feeds) for name in ("in", "out"))):
        assert_same(got, wanted)
        assert_same(run(**feed), wanted)
    assert tf.saved_model.load(str(tmp_path / "out")).square(doubles(1, 3)).dtype == tf.float64
    first, second = (tfrewrite.rewrite(tmp_path / name, narrow_float64=True).graph_def for name in ("in", "out"))
    assert ops_in(first) == ops_in(second)
