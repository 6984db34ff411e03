import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.helpers import convert_saved_model, devices, ints
from tests.helpers.command import save_program
from tests.helpers.devices import RUNNERS, float_ops, normal, program_of
from tfrewrite.ir.feed import Feed
from tfrewrite.lite import flatbuffer, passes
from tfrewrite.lite.quantize import grids, quantizer
from tfrewrite.lite.quantize.calibration import Spread
from tfrewrite.runtimes import litert_runner
from tfrewrite.support.config.quantization import Mode
from tfrewrite.targets import micro, tflite
from tfrewrite.verification import measurement

KINDS = ["int8", "int16x8"]
LIMITS = {"int8": 0.06, "int16x8": 0.025}
"""As shares of each output's spread."""


def converted(function, feed, **options):
    return devices.converted(function, feed, quantize="int8", calibration_inputs=[feed], **options)


def quantized(folder, content, feeds, kind, runner=litert_runner.runner, **settings):
    """The reply, the integer file, and each output's error."""
    exact, integer = folder / "float.tflite", folder / "integer.tflite"
    exact.write_bytes(content)
    feeds, can = (
        [Feed("serving_default", feed) for feed in feeds],
        (tflite if runner is litert_runner.runner else micro).TARGET.can,
    )
    integer.unlink(missing_ok=True)
    reply = quantizer.quantize(exact, feeds, quantizer.Settings(Mode(kind), can=can, **settings), integer)
    if not reply.file:
        return reply, None, None
    integer.write_bytes(flatbuffer.pack(passes.lower(program_of(integer.read_bytes()), passes.Goal(can))))
    files = (integer, runner(integer)), (exact, litert_runner.runner(exact))
    calls = [measurement.in_floats(file, each, None).load() for file, each in files]
    errors, failure = measurement.errors_of(*([call(feed) for feed in feeds] for call in calls))
    assert not failure
    return reply, integer.read_bytes(), {each.name: each.error for each in errors}


def assert_integer(folder, content, feeds, kind, runner=litert_runner.runner, limit=None, **settings):
    reply, integer, errors = quantized(folder, content, feeds, kind, runner, **settings)
    assert not reply.complaints and not float_ops(integer)
    assert {name: error for name, error in errors.items() if error > (limit or LIMITS[kind])} == {}
    return program_of(integer)


def everyday_ops(x, n):
    flat, positive = tf.reshape(x, [16, 4]), tf.abs(x) + 0.5
    mean, variance = tf.nn.moments(flat, 1, keepdims=True)
    convolved = tf.nn.conv2d(x, normal(3, 3, 4, 5) * [1, 0, 1e-9, 3, 1], 1, "SAME") + normal(5)
    return (
        *(tf.nn.relu6(convolved), tf.nn.depthwise_conv2d(x, normal(2, 2, 4, 2), [1] * 4, "VALID")),
        *(
            tf.nn.conv2d_transpose(x, normal(2, 2, 3, 4), [1, 8, 8, 3], 2),
            flat @ (normal(4, 6) * [1, 9, 1, 1, 1, 1]) + 1,
        ),
        *(
            tf.nn.max_pool2d(x, 2, 2, "VALID"),
            tf.nn.avg_pool2d(x, 2, 2, "VALID"),
            x @ tf.tanh(x),
            flat @ tf.transpose(flat),
        ),
        *(tf.nn.softmax(x), tf.nn.log_softmax(x), tf.sigmoid(x), tf.nn.leaky_relu(x), tf.nn.elu(x), tf.nn.gelu(x), -x),
        *(tf.exp(x), tf.math.log(positive), tf.sqrt(positive), tf.sin(x), x / positive, x / 3, positive**1.5, x**2),
        *(
            x * tf.nn.relu6(x + 3) / 6,
            (flat - mean) * tf.math.rsqrt(variance + 1),
            tf.reduce_sum(x, 1),
            tf.reduce_max(x, 2),
        ),
        *(tf.concat([x, tf.sigmoid(x) / 50, tf.ones_like(x)], 1), tf.stack([x, x * 2]), tf.maximum(x, x[:, ::-1])),
        *(tf.pad(x, [[0, 0], [1, 0], [0, 2], [0, 0]], constant_values=5.0), tf.tile(flat, [2, 1]), tf.transpose(x)),
        *(tf.gather(normal(9, 3), n), tf.gather(flat, n), tf.cast(n, tf.float32) * 0.5, tf.one_hot(n, 9)),
        *(tf.where(n[0] > 3, x, x * 3), tf.add_n([x, x * x, positive]), tf.clip_by_value(x, -1, 1), x * 0 + x * 1e-9),
    )


def loops(x):
    def lstm(state, frame):
        i, f, g, o = tf.split(tf.concat([state[0], frame], 1) @ (normal(12, 32) / 3) + 0.1, 4, 1)
        cell = tf.sigmoid(f + 2) * state[1] + tf.sigmoid(i) * tf.tanh(g)
        is_real = tf.reduce_any(frame != 0, 1, keepdims=True)
        return tf.where(is_real, tf.sigmoid(o) * tf.tanh(cell), state[0]), tf.where(is_real, cell, state[1])

    def twice(frame):
        return tf.while_loop(lambda i, _: i < 2, lambda i, y: (i + 1, tf.tanh(y) + frame), (0, frame))[1]

    rows = tf.scan(lstm, x, (tf.zeros_like(tf.tile(x[0], [1, 2])),) * 2)[0]
    return rows, tf.map_fn(twice, x), tf.cond(x[0, 0, 0] * x[0, 0, 0] > 9, lambda: x * 2, lambda: x + 1)


def sequences(batch=1):
    feeds = [{"x": normal(20, batch, 4, seed=seed)} for seed in range(12)]
    for seed, feed in enumerate(feeds):
        feed["x"][0, 0, 0], feed["x"][15 + seed :] = 4 * (seed % 2), 0
    return feeds


EVERYDAY = [{"x": normal(1, 4, 4, 4, seed=seed), "n": ints([seed % 9, 8 - seed % 5])} for seed in range(12)]


@pytest.fixture(scope="module")
def everyday():
    return converted(everyday_ops, EVERYDAY[0])[0]


@pytest.fixture(scope="module")
def looping():
    return converted(loops, sequences()[0])[0]


@pytest.mark.parametrize("runner", RUNNERS)
@pytest.mark.parametrize("kind", KINDS)
def test_everyday_ops(everyday, kind, runner, tmp_path):
    assert_integer(tmp_path, everyday, EVERYDAY, kind, runner)


@pytest.mark.parametrize("runner", RUNNERS)
@pytest.mark.parametrize("kind", KINDS)
def test_loops_and_branches(looping, kind, runner, tmp_path):
    program = assert_integer(tmp_path, looping, sequences(), kind, runner)
    for loop in (op for op in program.ops() if op.name == "WHILE"):
        condition, body = (program.graphs[index] for index in loop.called)
        for slot in zip(loop.inputs, loop.outputs, condition.inputs, body.inputs, body.outputs):
            assert len({each.grid for each in slot}) == 1


def test_only_the_cell_has_16_bits(looping, tmp_path):
    program = assert_integer(tmp_path, looping, sequences(), "int8")
    carried = [each for op in program.ops() if op.name == "WHILE" for each in op.outputs if each.grid]
    assert {each.dtype for each in carried if len(each.shape) == 3} == {"int8"}
    assert "int16" in {each.dtype for each in carried if each.shape == (1, 8)}
    assert {op.inputs[0].dtype for op in program.ops() if op.name == "FULLY_CONNECTED"} == {"int8"}


def test_sizes_may_stay_unknown(tmp_path):
    content = converted(loops, sequences()[0], shapes={"x": (None, None, 4)})[0]
    feeds = [*sequences(), *({"x": feed["x"][:7]} for feed in sequences(3))]
    for kind in KINDS:
        assert_integer(tmp_path, content, feeds, kind)


@pytest.mark.parametrize("runner", RUNNERS)
@pytest.mark.parametrize(("kind", "dtype"), [("int8", "int8"), ("int8", "uint8"), ("int16x8", "int16")])
def test_integer_inputs_and_outputs(looping, kind, dtype, runner, tmp_path):
    program = assert_integer(tmp_path, looping, sequences(), kind, runner, input_type=dtype, output_type=dtype)
    assert {each.dtype for each in (*program.inputs.values(), *program.outputs.values())} == {dtype}


def test_attention_masks_leave_room_for_the_scores(tmp_path):
    def program(x, keep):
        masked = (
            tf.where(keep > 0, x, -1e9),
            x + (1 - tf.cast(keep > 0, tf.float32)) * -1e9,
            tf.add(x, [0, -np.inf, 0, 0]),
        )
        return [tf.nn.softmax(each) for each in masked]

    feeds = [{"x": normal(5, 4, seed=seed), "keep": ints([1, seed % 2, seed % 3, 1])} for seed in range(6)]
    assert_integer(tmp_path, converted(program, feeds[0])[0], feeds, "int16x8")


@pytest.mark.parametrize("runner", RUNNERS)
def test_model_trained_with_fake_quantization(runner, tmp_path):
    def program(x):
        rounded = tf.quantization.fake_quant_with_min_max_args
        weights = tf.quantization.fake_quant_with_min_max_vars_per_channel(normal(4, 3), [-3.0, -2, -4], [3.0, 2, 4])
        return tf.tanh(rounded(rounded(x, -4, 4) @ weights, -9, 9))

    feeds = [{"x": normal(5, 4, seed=seed)} for seed in range(6)]
    assert_integer(tmp_path, converted(program, feeds[0])[0], feeds, "int8", runner)


def test_variable_is_integer(tmp_path):
    root = tf.Module()
    root.state = tf.Variable(np.full((1, 4), 0.5, "f"))
    program = lambda x: root.state.assign(root.state * 0.8 + tf.tanh(x @ normal(4, 4)))  # noqa: E731
    content = convert_saved_model(save_program(tmp_path / "m", program, root, x=[1, 4]))
    feeds = [{"x": normal(1, 4, seed=seed)} for seed in range(30)]
    for runner in (each.values[0] for each in RUNNERS if not any(mark.args[0] for mark in each.marks)):
        for kind in KINDS:
            assert_integer(tmp_path, content, feeds, kind, runner)


def test_ids_that_come_as_floats_stay_exact(tmp_path):
    def program(x):
        return tf.gather(normal(3000, 4), tf.cast(x, tf.int32)) * tf.cast(x != 0, tf.float32)[:, None]

    feeds = [{"x": np.array([0, 1, 2999, 17 * seed], "f")} for seed in range(9)]
    reply, _, errors = quantized(tmp_path, converted(program, feeds[0])[0], feeds, "int8")
    assert not reply.complaints and max(errors.values()) < 0.03


def test_op_without_an_integer_form_is_named_and_the_worst_tensor_too(tmp_path):
    feeds = [{"x": normal(90, seed=seed)} for seed in range(4)]
    content = converted(lambda x: tf.sin(tf.floor(tf.exp(x * 3, "spiky"), "culprit")), feeds[0])[0]
    reply, integer, _ = quantized(tmp_path, content, feeds, "int8")
    assert [(each.op, each.names) for each in reply.complaints] == [("tfl.floor", ("culprit",))]
    assert "FLOOR" in float_ops(integer) and reply.losses[0].tensor in ("spiky", "culprit")


def test_branch_that_calibration_never_takes_is_refused(looping, tmp_path):
    reply, integer, _ = quantized(tmp_path, looping, sequences()[::2], "int8")
    assert integer is None and [each.op for each in reply.complaints] == ["tfl.if"]


@settings(max_examples=200, derandomize=True, database=None, deadline=None)
@given(st.lists(st.floats(-1e30, 1e30), min_size=1, max_size=4), st.sampled_from(["int8", "int16"]))
def test_grid_holds_zero_exactly_and_every_value_within_a_step(values, dtype):
    values = np.array(values, np.float32)
    grid = grids.grid_for(Spread.of(values), dtype)
    assert grid.decode(grid.encode(0)) == 0 and np.abs(grid.decode(grid.encode(values)) - values).max() <= grid.scale
