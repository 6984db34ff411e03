"""Each op at the edges where TensorFlow's kernels and LiteRT's part ways. Values are checked against the original."""

import numpy as np
import pytest
import tensorflow as tf

from tests.helpers import GraphRunner, LiteRunner, assert_fails_alike, assert_lowers, convert, floats, ints, ops_in
from tests.helpers import lists as L

raw = tf.raw_ops
ROWS = np.array([[1, 2], [3, 4], [5, 6]], np.float32)


def answer(result, **feed):
    return GraphRunner(result.graph_def, ["Identity"])(**feed)["Identity"].tolist()


@pytest.mark.parametrize("static", [True, False])
@pytest.mark.parametrize(
    "regrow",
    [
        lambda items: L.resize(L.pop_back(items)[0], 3),
        lambda items: L.resize(L.resize(items, 2), 3),
        lambda items: L.pop_back(L.set_item(L.resize(items, 2), 3, ROWS[0], grow=True))[0],
    ],
    ids=["pop", "shrink", "write_past_the_end"],
)
def test_regrown_rows_are_zeros(regrow, static):
    result = assert_lowers(
        lambda x: L.stack(regrow(L.from_tensor(x))), {"x": ROWS}, shapes={"x": [None, 2]} if static else None
    )
    assert answer(result, x=ROWS) == [[1, 2], [3, 4], [0, 0]]


def test_last_duplicate_wins_and_gaps_are_zeros():
    feeds = [{"x": ROWS, "at": ints([2, 0, 2])}, {"x": floats(1, 3), "at": ints([4])}]
    result = assert_lowers(lambda x, at: L.stack(L.scatter(x, at)), *feeds)
    assert answer(result, **feeds[0]) == [[3, 4], [0, 0], [5, 6]]


def test_unset_row_takes_the_shape_that_is_asked_for():
    def program(x, size):
        return L.get_item(L.set_item(L.reserve(2), 0, x), 1, [size])

    result = assert_lowers(program, {"x": floats(2), "size": ints(5)}, {"x": floats(3), "size": ints(-1)})
    assert answer(result, x=floats(2), size=5) == [0] * 5


def test_list_used_twice_keeps_value_semantics():
    def program(x):
        items = L.from_tensor(x)
        return L.stack(L.set_item(items, 0, x[1])), L.stack(L.push_back(items, x[0])), L.stack(items)

    assert_lowers(program, {"x": ROWS})


def test_one_function_takes_lists_of_two_types():
    @tf.function(input_signature=[tf.TensorSpec([], tf.variant)])
    def shorter(items):
        return L.resize(items, L.length(items) - 1)

    def program(x):
        return L.stack(shorter(L.from_tensor(x))), L.stack(shorter(L.from_tensor(x[:, 0] > 2)), dtype=tf.bool)

    assert_lowers(program, {"x": ROWS}, {"x": floats(2, 3)})


def test_split_and_concat_give_true_lengths():
    def program(x, lengths):
        items = L.split(x, lengths)
        return *L.concat(L.push_back(items, L.get_item(items, 0) * 2)), L.get_item(items, 1)

    assert_lowers(
        program, {"x": floats(5, 2), "lengths": ints([2, 0, 3])}, {"x": floats(1, 3), "lengths": ints([0, 1])}
    )


def test_unset_rows_take_leading_dims():
    assert_lowers(lambda x: L.concat(L.set_item(L.reserve(3), 1, x), leading=[1, 9, 4]), {"x": ROWS})


def test_list_is_stacked_while_it_grows():
    def program(x, n):
        def step(_, items):
            return L.push_back(items, tf.reduce_mean(L.stack(items), 0) + 1)

        return L.stack(L.repeat(n, step, L.push_back(L.empty(), x)))

    assert_lowers(program, *({"x": floats(w), "n": ints(n)} for w, n in [(2, 9), (1, 0), (3, 1)]))


def test_case_becomes_nested_ifs_without_a_list():
    def program(x, n):
        picked = tf.switch_case(n, [lambda k=k: x * k for k in range(1, 6)])
        return picked, L.length(L.from_tensor(x))

    result = assert_lowers(program, *({"x": floats(2), "n": ints(n)} for n in range(-1, 7)))
    assert not any("Case" in op for op in ops_in(result.graph_def))


def test_strings_that_are_only_read():
    def program(words, i):
        items = L.from_tensor(words)
        return L.get_item(items, i, dtype=tf.string), L.length(items)

    assert_lowers(program, {"words": np.array([[b"a", b"bc"], [b"", b"d"]], object), "i": ints(1)})


def test_vector_of_lists_through_a_loop():
    def program(x, n):
        def step(i, lists):
            return raw.TensorListPushBackBatch(input_handles=lists, tensor=x[:2] * tf.cast(i, x.dtype))

        lists = L.repeat(
            n, lambda i, held: tf.ensure_shape(step(i, held), [2]), tf.stack([L.from_tensor(x), L.empty()])
        )
        both = raw.TensorListConcatLists(input_a=lists, input_b=lists, element_dtype=tf.float32)
        return L.stack(both[0]), L.stack(both[-1])

    assert_lowers(program, {"x": ROWS, "n": ints(3)}, {"x": floats(2, 1), "n": ints(1)})


BAD = {
    "pop_of_nothing": (lambda x, n: L.pop_back(L.resize(L.from_tensor(x), n))[1], 1, [0]),
    "negative_size": (lambda x, n: L.stack(L.resize(L.from_tensor(x), n)), 1, [-1]),
    "negative_reserve": (lambda x, n: L.stack(L.push_back(L.reserve(n), x)), 1, [-1]),
    "gather": (lambda x, n: L.gather(L.push_back(L.from_tensor(x), x[0]), [0, n]), 3, [4, -1]),
    "scatter": (lambda x, n: L.stack(L.scatter(x, [0, 1, n], count=4)), 3, [4, -1]),
    "growing_write": (lambda x, n: L.stack(L.set_item(L.from_tensor(x), n, x[0], grow=True)), 5, [-1]),
    "limit": (lambda x, n: L.stack(L.repeat(n, lambda _, items: L.push_back(items, x), L.empty(limit=2))), 2, [3]),
    "split": (lambda x, n: L.concat(L.split(x, [1, n]))[0], 2, [1, 3]),
    "stack_of_ragged_rows": (lambda x, n: L.stack(L.push_back(L.from_tensor(x), x[0, :n])), 2, [1]),
    "concat_of_other_widths": (lambda x, n: L.concat(L.push_back(L.push_back(L.empty(), x), x[:1, :n]))[0], 2, [1]),
    "sum_of_other_lengths": (lambda x, n: L.stack(tf.add_n([L.from_tensor(x), L.reserve(n)])), 3, [2]),
    "sum_of_other_shapes": (lambda x, n: L.stack(tf.add_n([L.from_tensor(x), L.from_tensor(x[:, :n])])), 2, [1]),
    "empty_optional": (
        lambda x, n: raw.OptionalGetValue(
            optional=tf.cond(n > 0, lambda: raw.OptionalFromValue(components=[x]), raw.OptionalNone),
            output_types=[tf.float32],
            output_shapes=[[None, None]],
        ),
        1,
        [0],
    ),
}


@pytest.mark.parametrize("name", BAD)
def test_what_tensorflow_rejects_fails(name):
    program, good, bad = BAD[name]
    assert_fails_alike(program, *({"x": ROWS, "n": ints(n)} for n in (good, *bad)))


def test_stack_of_a_list_that_is_known_to_be_empty():
    result = assert_lowers(lambda x: L.stack(L.empty([-1]), tf.shape(x)), {"x": floats(3)})
    assert LiteRunner(convert(result))(x=floats(5))["Identity"].shape == (0, 5)


def test_rows_that_are_known_to_be_empty():
    def program(x, n):
        return L.stack(L.resize(L.push_back(L.from_tensor(x), x[0]), n))

    assert_lowers(program, {"x": floats(2, 0), "n": ints(5)}, shapes={"x": [2, 0]})


def test_zero_rows_then_one_on_one_interpreter():
    def program(x):
        return L.stack(L.repeat(tf.shape(x)[0], lambda i, items: L.push_back(items, x[i]), L.empty([2])))

    result = assert_lowers(program, *({"x": floats(n, 2)} for n in (0, 1, 0, 3)), shapes={"x": [None, 2]})
    assert LiteRunner(convert(result))(x=ROWS[:1])["Identity"].tolist() == [[1, 2]]
