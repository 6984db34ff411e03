import numpy as np
import pytest
import tensorflow as tf

import tfrewrite
from tests.helpers import assert_fails_alike, assert_lowers, assert_rewrites, floats, ints, ops_in, trace
from tests.helpers import lists as L


@pytest.mark.parametrize("where", L.PLACES)
def test_writes_pass_through(where):
    def program(rows, extra, one):
        def change(items):
            return L.push_back(L.set_item(items, 0, extra * 2), extra)

        items = where(change, L.from_tensor(rows), one)
        return L.stack(items), L.length(items), L.get_item(items, 0)

    feeds = [{"rows": floats(n, w), "extra": floats(w), "one": ints(1)} for n, w in [(1, 2), (3, 1), (2, 4)]]
    assert_lowers(program, *feeds)


@pytest.mark.parametrize("dynamic_update_slice", [True, False])
def test_both_forms_of_set_item(dynamic_update_slice):
    feeds = [{"x": floats(*shape)} for shape in [(3, 2, 2), (1, 1, 3), (4, 3, 1)]]
    result = assert_lowers(lambda x: tf.map_fn(tf.tanh, x), *feeds, enable_dynamic_update_slice=dynamic_update_slice)
    assert any(op.startswith("Xla") for op in ops_in(result.graph_def)) == dynamic_update_slice


@pytest.mark.parametrize(
    "dtype",
    ["bool", "int8", "uint8", "int16", "uint16", "uint32", "int64", "uint64", "float16", "float64", "complex64"],
)
def test_every_bit_of_an_element_survives(dtype):
    def program(x, i):
        items = L.from_tensor(x)
        return L.stack(L.set_item(L.resize(items, 5), i, L.get_item(items, 0, dtype=x.dtype)), dtype=x.dtype)

    kind = np.dtype(dtype).kind
    extremes = [np.iinfo(dtype).min, np.iinfo(dtype).max] if kind in "iu" else [1 / 3, 0 if kind == "b" else -np.inf]
    x = np.array([extremes, [1, 0], [0, 1]], dtype)
    assert_lowers(program, {"x": x, "i": ints(3)}, {"x": x[:2, :1], "i": ints(1)}, rtol=0, atol=0)


def test_shape_that_only_the_loop_computes():
    def program(x):
        return tf.map_fn(lambda row: tf.concat([row, row[1:]], 0), x)

    assert_lowers(program, {"x": floats(3, 2)}, {"x": floats(1, 4)}, {"x": floats(2, 1)})


def test_unknown_rank_comes_from_what_is_written():
    def program(x):
        return L.stack(L.repeat(3, lambda i, items: L.set_item(items, i, x * tf.cast(i, x.dtype)), L.reserve(4)))

    assert_lowers(program, {"x": floats(2, 3)}, {"x": floats(4)}, {"x": floats()}, shapes={"x": None}, litert=False)


def test_rows_of_rank_six():
    assert_lowers(
        lambda x: tf.map_fn(tf.identity, x), {"x": floats(2, 1, 2, 1, 2, 1, 2)}, {"x": floats(3, 2, 1, 1, 1, 1, 3)}
    )


def test_state_that_broadcasts_is_not_taken_for_the_batch():
    def program(x, state):
        def step(i, carried):
            total = carried[0] + x[i]
            return total, L.set_item(carried[1], i, total)

        return L.stack(L.repeat(tf.shape(x)[0], step, (state, L.reserve(tf.shape(x)[0], [-1])))[1])

    assert_lowers(program, {"x": floats(3, 2), "state": floats(1)}, {"x": floats(2, 1), "state": floats(4)})


def test_empty_loop_with_a_declared_shape():
    feeds = [{"x": floats(n, 2)} for n in (2, 0, 1)]
    assert_lowers(lambda x: tf.map_fn(lambda row: row + 1, x), *feeds, shapes={"x": [None, 2]})


@pytest.mark.parametrize("dynamic_update_slice", [True, False])
@pytest.mark.parametrize("op", ["get", "set", "get_slack"])
def test_bad_index_fails(op, dynamic_update_slice):
    def program(x, i):
        items = L.from_tensor(x)
        if op == "set":
            return L.stack(L.set_item(items, i, x[0]))
        return L.get_item(L.push_back(L.resize(items, 2), x[0]) if op == "get_slack" else items, i)

    feeds = [{"x": floats(3, 2), "i": ints(i)} for i in (2, -1, 3)]
    assert_fails_alike(program, *feeds, enable_dynamic_update_slice=dynamic_update_slice)


def test_loop_that_runs_past_the_end_fails():
    def program(x, n):
        return L.stack(L.repeat(n, lambda i, items: L.set_item(items, i, x), L.reserve(3, [2])))

    assert_fails_alike(program, {"x": floats(2), "n": ints(3)}, {"x": floats(2), "n": ints(4)}, shapes={"x": [2]})


def test_row_that_breaks_the_declared_shape_fails():
    def program(x):
        return L.stack(L.set_item(L.reserve(2, [3]), 0, x))

    assert_fails_alike(program, {"x": floats(3)}, {"x": floats(2)}, {"x": floats(4)})


def test_stack_of_another_count_fails():
    assert_fails_alike(lambda x: L.stack(L.from_tensor(x), count=2), {"x": floats(2, 3)}, {"x": floats(3, 3)})


def test_function_compiled_with_xla():
    compiled = tf.function(lambda x: tf.scan(tf.add, x), jit_compile=True)
    assert_lowers(lambda x: compiled(x), {"x": floats(3, 2)}, {"x": floats(1, 1)})


def test_dead_list_goes():
    def program(x):
        def step(i, carried):
            return carried[0] + x[i], L.push_back(carried[1], tf.constant("never read"))

        return L.repeat(tf.shape(x)[0], step, (0.0, L.empty(dtype=tf.string)))[0]

    assert_lowers(program, {"x": floats(3)})


@pytest.mark.parametrize(
    "make",
    [
        lambda: L.from_tensor(floats(3, 2), [2]),
        lambda: L.set_item(L.reserve(3, [-1]), 1, floats(2)),
        lambda: L.push_back(L.empty([2], limit=4), floats(2)),
    ],
    ids=["full", "unset_rows", "limited"],
)
def test_const_that_holds_a_list(make):
    encoded = tf.io.serialize_tensor(make()).numpy()

    def program(x):
        attrs = {"value": tf.compat.v1.AttrValue(), "dtype": tf.compat.v1.AttrValue(type=tf.variant.as_datatype_enum)}
        attrs["value"].tensor.ParseFromString(encoded)
        return L.stack(L.push_back(x.graph.create_op("Const", [], attrs=attrs).outputs[0], x))

    assert_lowers(program, {"x": floats(2)})


def test_without_shape_inference_the_answers_hold():
    graph_def, config = trace(lambda x: tf.scan(tf.add, x), {"x": floats(3, 2)})
    config = tfrewrite.GraphImportConfig.from_flags(output_arrays=config.output_arrays[0], enable_shape_inference=False)
    result = assert_rewrites(graph_def, config, [{"x": floats(3, 2)}, {"x": floats(1, 4)}])
    assert "TensorListStack" not in ops_in(result.graph_def)
