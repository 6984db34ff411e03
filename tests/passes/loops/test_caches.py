"""Lists that a loop extends and stacks in every step."""

import numpy as np
import pytest
import tensorflow as tf

from tests.helpers import LiteRunner, assert_lowers, assert_rewrites, assert_same, convert, floats, ops_in, trace
from tests.helpers import lists as L
from tfrewrite import rewrite
from tfrewrite.passes.loops import attention, chunks, windows

OPEN_LENGTH = {"x": [None, 2, 3]}


@pytest.fixture
def short_chunks(monkeypatch):
    monkeypatch.setattr(chunks, "MIN_CHUNK", 4)
    monkeypatch.setattr(attention, "WIDE_ROW", 3)


def decoder(x, read, goes_on=lambda last: True):
    def step(i, keys, values, last):
        keys, values = L.set_item(keys, i, x[i] + last, grow=True), L.push_back(values, x[i] * 2)
        return i + 1, keys, values, tf.ensure_shape(tf.tanh(read(L.stack(keys), L.stack(values), last)), row)

    row = x.shape[1:]
    sizes = [-1 if size is None else size for size in row]
    start = (0, L.reserve(0, sizes), L.empty(sizes), tf.ones(tf.shape(x)[1:]))
    _, keys, _, last = tf.while_loop(lambda i, *state: (i < tf.shape(x)[0]) & goes_on(state[-1]), step, start)
    return L.stack(keys), last


def one_query(k, v, q):
    return tf.einsum("ht,thd->hd", tf.nn.softmax(tf.einsum("hd,thd->ht", q, k)), v)


def loops_in(result):
    ops = ops_in(result.graph_def)
    return ops["While"] + ops["StatelessWhile"]


def windows_in(result):
    return ops_in(result.graph_def)["XlaDynamicUpdateSlice"]


def weighing(weigh):
    return lambda k, v, q: tf.einsum("ht,thd->hd", weigh(tf.einsum("hd,thd->ht", q, k), q), v)


READERS = {
    "one query": one_query,
    "a query axis": lambda k, v, q: tf.einsum("thd,hqt->qhd", v, tf.einsum("thd,qhd->hqt", k, q[None]))[0],
    "no weights": lambda k, v, q: tf.einsum("thd,hd->hd", k, q) / 8 + tf.einsum("thd,h->d", v, q[:, 0]) / 8,
    "kept axis": lambda k, v, q: q * tf.reduce_mean(tf.einsum("thd,th->ht", v, tf.einsum("thd,d->th", k, q[0]))),
    "one by the other": lambda k, v, q: tf.einsum("thd,thd->hd", k, v) / 8,
    "two readers": lambda k, v, q: one_query(k, k, q) + tf.einsum("thd,th->hd", v, tf.einsum("thd,hd->th", v, q)) / 99,
    "by itself": lambda k, v, q: one_query(k, k, q) + tf.einsum("thd,thd->hd", k, k) / 64 + v[-1],
    "transposed": lambda k, v, q: (q[:, None] @ tf.transpose(k, [1, 2, 0]) @ tf.transpose(v, [1, 0, 2]))[:, 0],
    "several readers": lambda k, v, q: tf.reduce_mean(k * v, 0) + k[0],
    "its length": lambda k, v, q: tf.einsum("thd,hd->hd", k, q) / tf.cast(tf.shape(k)[0], tf.float32) + v[-1],
}


@pytest.mark.parametrize("name", READERS)
def test_caches_grow_as_tensors(name, short_chunks):
    feeds = [{"x": floats(n, 2, 3)} for n in (3, 0, 1, 4, 9, 5, 2)]
    result = assert_lowers(lambda x: decoder(x, READERS[name]), *feeds, shapes=OPEN_LENGTH)
    assert windows_in(result) == (2 if name == "one query" else 0)
    assert loops_in(result) == (1 if name in ("by itself", "transposed", "several readers", "its length") else 2)


@pytest.mark.parametrize(("width", "splits"), [(63, 0), (64, 1)])
def test_only_wide_rows_are_read_in_two_parts(width, splits):
    def scaled(k, v, q):
        return one_query(k, v, q / width)

    feeds = [{"x": floats(n, 2, width)} for n in (32, 33, 70, 0, 1)]
    result = assert_lowers(lambda x: decoder(x, scaled), *feeds, shapes={"x": [None, 2, width]})
    assert (ops_in(result.graph_def)["SplitV"], windows_in(result)) == (splits, 2 * splits)


@pytest.mark.parametrize("length", [4, 12, 13])
def test_cache_of_a_fixed_number_of_steps(length, short_chunks):
    result = assert_lowers(lambda x: decoder(x, one_query), {"x": floats(length, 2, 3)}, shapes={"x": [length, 2, 3]})
    assert loops_in(result) == (1 if length == 4 else 2)


def test_decoder_that_stops_within_a_chunk(short_chunks):
    def ending_at(step):
        return {"x": np.where(np.arange(10)[:, None, None] == step, np.nan, floats(10, 2, 3)).astype(np.float32)}

    def program(x):
        return decoder(x, lambda k, v, q: tf.einsum("thd,hd->hd", k, q) + v[-1], lambda last: last[0, 0] < 2)[0]

    assert loops_in(assert_lowers(program, *map(ending_at, (0, 3, 4, 6, 10)), shapes=OPEN_LENGTH)) == 2


@pytest.mark.slow
def test_cache_with_an_open_batch(short_chunks):
    feeds = [{"x": floats(n, batch, 3)} for n, batch in [(9, 2), (5, 1), (6, 0), (4, 3)]]
    assert loops_in(assert_lowers(lambda x: decoder(x, one_query), *feeds, shapes={"x": [None, None, 3]})) == 2


softmax = tf.nn.softmax
IN_WINDOWS = {
    "scaled": weighing(lambda s, q: softmax(s / 8)),
    "capped, with a bias for each head": weighing(lambda s, q: softmax(tf.tanh(s) * 5 + q[:, :1])),
    "not a number for a row of zeros": weighing(lambda s, q: softmax(s / s + tf.math.log(tf.abs(s)))),
    "far below zero": weighing(lambda s, q: softmax(s * 0 - 3.4028235e38)),
    "two scores": lambda k, v, q: weighing(lambda s, q: softmax(s - tf.einsum("hd,thd->ht", q, v)))(k, v, q),
    "two softmaxes": lambda k, v, q: one_query(k, v, q) - one_query(v, k, -q),
    "a query axis": lambda k, v, q: tf.einsum("thd,hqt->qhd", v, softmax(tf.einsum("thd,qhd->hqt", k, q[None])))[0],
}
IN_TWO_PARTS = {
    "no softmax": weighing(lambda s, q: tf.sigmoid(s) / 8),
    "softmax over the heads": lambda k, v, q: tf.einsum("th,thd->hd", softmax(tf.einsum("hd,thd->th", q, k)), v) / 8,
    "centred": weighing(lambda s, q: softmax(tf.nn.relu(s - tf.reduce_mean(s, 1, keepdims=True)))),
    "a bias by place": weighing(lambda s, q: softmax(s + tf.cast(tf.range(tf.shape(s)[1]), tf.float32))),
    "changed weights": weighing(lambda s, q: softmax(s) + 0.125),
    "a second softmax": weighing(lambda s, q: softmax(softmax(s))),
    "weights read twice": lambda k, v, q: one_query(k, v, q) * softmax(tf.einsum("hd,thd->ht", q, k))[:, -1:],
}


@pytest.mark.parametrize("name", IN_WINDOWS | IN_TWO_PARTS)
def test_only_attention_through_a_softmax_gets_windows(name, short_chunks):
    feeds = [{"x": floats(n, 2, 3)} for n in (3, 0, 9, 4, 1)]
    result = assert_lowers(lambda x: decoder(x, (IN_WINDOWS | IN_TWO_PARTS)[name]), *feeds, shapes=OPEN_LENGTH)
    assert (loops_in(result), windows_in(result)) == (2, 2 if name in IN_WINDOWS else 0)


@pytest.mark.parametrize("handed_on", ["scores", "weights"])
def test_scores_that_leave_the_loop_have_no_unwritten_rows(handed_on, short_chunks):
    def program(x):
        def step(i, keys, query, _):
            keys = L.push_back(keys, x[i])
            weights = softmax(scores := tf.einsum("hd,thd->ht", query, cache := L.stack(keys)))
            return i + 1, keys, tf.einsum("ht,thd->hd", weights, cache), scores if handed_on == "scores" else weights

        start = (0, L.empty([2, 3]), tf.ones([2, 3]), tf.zeros([2, 2]))
        shapes = tuple(map(tf.TensorShape, ([], [], [2, 3], [2, None])))
        return tf.while_loop(lambda i, *_: i < tf.shape(x)[0], step, start, shape_invariants=shapes)[2:]

    assert not windows_in(assert_lowers(program, *({"x": floats(n, 2, 3)} for n in (6, 3)), shapes=OPEN_LENGTH))


def test_windows_of_a_decoder_that_stops_within_a_chunk(short_chunks):
    def program(x):
        return decoder(x, one_query, lambda last: last[1, 2] > -0.99)

    def stopping_at(step):
        x = np.abs(floats(10, 2, 3)) / 8
        x[step : step + 1, 1] = [99, 99, -50]
        return {"x": x}

    assert windows_in(assert_lowers(program, *map(stopping_at, (0, 3, 4, 6, 10)), shapes=OPEN_LENGTH)) == 2


def test_no_window_without_dynamic_update_slice(short_chunks):
    feed, off = {"x": floats(6, 2, 3)}, {"enable_dynamic_update_slice": False}
    assert not windows_in(assert_lowers(lambda x: decoder(x, one_query), feed, shapes=OPEN_LENGTH, **off))


def test_no_infinite_mask_among_integers(short_chunks):
    model = trace(lambda x: decoder(x, one_query), {"x": floats(6, 2, 3)}, OPEN_LENGTH)
    assert not ops_in(rewrite(*model, inference_type="UINT8", mean_values="0", std_dev_values="1").graph_def)["Bitcast"]


def test_very_wide_rows_get_no_window(short_chunks, monkeypatch):
    monkeypatch.setattr(windows, "WIDEST_ROW", 5)
    assert not windows_in(assert_lowers(lambda x: decoder(x, one_query), {"x": floats(6, 2, 3)}, shapes=OPEN_LENGTH))


@pytest.mark.parametrize("edge", [np.inf, -np.inf, np.nan, 3e38])
def test_windows_pass_edge_values_on_as_the_plain_loop_does(edge, short_chunks):
    def program(x):
        def step(i, keys, read):
            cache = L.stack(keys := L.push_back(keys, x[i]))
            return i + 1, keys, L.push_back(read, one_query(cache, cache, -x[i] / 8))

        return L.stack(tf.while_loop(lambda i, *_: i < tf.shape(x)[0], step, (0, L.empty([2, 3]), L.empty([2, 3])))[2])

    feeds = [{"x": floats(7, 2, 3)} for _ in range(3)]
    for feed, step in zip(feeds, (0, 2, 5)):
        feed["x"][step, 0, 1] = edge
    graph_def, config = trace(program, feeds[0], OPEN_LENGTH)
    result = assert_rewrites(graph_def, config, feeds, litert=False)
    windowed, plain = (LiteRunner(convert(each)) for each in (result, rewrite(graph_def, config, optimize_loops=False)))
    assert ops_in(result.graph_def)["SplitV"]
    for feed in feeds:
        assert_same(windowed(**feed), plain(**feed))
