"""The table of Micro's kernels, and the forms for what it lacks, against the real interpreter."""

import numpy as np
import pytest
import tensorflow as tf
from ai_edge_litert import schema_py_generated as schema

from tests.helpers import assert_same, ints
from tests.helpers import kernels as one_op
from tests.helpers.devices import RUNNERS, converted, needs_micro, normal, program_of, run_file
from tfrewrite.lite import flatbuffer, kernels, passes
from tfrewrite.lite.program import Op, Tensor
from tfrewrite.targets import micro


def lack(op):
    return kernels.lack(op, micro.TARGET.can)


UNCHECKED = ("LOGICAL_AND", "LOGICAL_OR")
"""These read any bytes as bools."""


@needs_micro
@pytest.mark.parametrize("dtype", one_op.TYPES)
def test_table_agrees_with_the_interpreter(dtype):
    samples = one_op.samples(dtype)
    assert samples.keys() == {name for name, kernel in micro.OPS.items() if kernel.types}
    ops = [op for op in samples.values() if op.name not in UNCHECKED or dtype == "bool"]
    ops += [Op("CAST", [Tensor("x", dtype, (2,))], [Tensor("y", other, (2,))]) for other in one_op.TYPES]
    differing = [op.name for op, runs in zip(ops, one_op.run_in_micro(ops)) if runs == bool(lack(op))]
    assert differing == ["SUB"] * (dtype == "int32")  # only the reference kernels take that one


@needs_micro
def test_other_builtins_are_missing_or_unused(capfd):
    """The converter makes none of the few that the table leaves out."""
    from tflite_micro import runtime

    def is_registered(name):
        op = Op(name, [Tensor("x", "float32", (1,))], [Tensor("y", "float32", (1,))])
        with pytest.raises(RuntimeError):
            runtime.Interpreter.from_bytes(one_op.alone(op), arena_size=2**16)
        return "Didn't find op" not in capfd.readouterr().err

    known = {*micro.OPS, "CUSTOM", "SVDF", "BROADCAST_ARGS"}
    assert [
        name for name in vars(schema.BuiltinOperator) if name.isupper() and name not in known and is_registered(name)
    ] == []


def lacking_ops(x, n, flags):
    rows = tf.reshape(n, [2, 3])
    return (
        *(
            tf.reduce_any(flags, 1),
            tf.transpose(flags),
            tf.stack([flags, ~flags]),
            tf.where(flags, flags[::-1], ~flags),
        ),
        *(tf.tile(x, [2, 3]), tf.tile(n, [2]), tf.concat([x * i for i in range(2, 25)], 1), tf.one_hot(n, 5, axis=0)),
        *(
            tf.gather(n, tf.abs(n[:2]) % 6),
            tf.gather(flags, n[0] % 2),
            tf.expand_dims(n, 1),
            tf.where(flags, rows, -rows),
        ),
        *(tf.compat.v1.where(flags[:, 0], x, -x), n // 4, n % -4, n // (n[::-1] * 2 + 1), tf.sign(x), tf.sign(n)),
        *(tf.reduce_sum(rows, 1), tf.reduce_max(rows), tf.reduce_prod(x, 1), tf.square(n), tf.add_n([n, n, n * n])),
        *(tf.nn.gelu(x), tf.nn.gelu(x, approximate=True), x**3, tf.clip_by_value(x, 0, 1), tf.clip_by_value(x, -1, 1)),
        tf.gather(x, tf.argmax(x[:, 0])),
        *(x[:, n[0] % 6 - 3], x[n[1] % 2], x[n[2] % 2, :], x[1, n[3] % 3]),
    )


@pytest.fixture(scope="module")
def replaced():
    feed = {"x": normal(2, 3), "n": ints([0] * 6), "flags": np.ones((2, 3), bool)}
    content, original = converted(lacking_ops, feed, target="micro")
    program = program_of(content)
    assert len({op.name for op in program.ops() if lack(op)}) >= 18
    passes.lower(program, passes.Goal(micro.TARGET.can))
    assert [lack(op) for op in program.ops() if lack(op)] == []
    return flatbuffer.pack(program), original


@pytest.mark.parametrize("runner", RUNNERS)
def test_forms_answer_as_the_original(replaced, runner):
    content, original = replaced
    for seed, scale in enumerate((0, 1, 1, 3, 40)):
        rng = np.random.default_rng(seed)
        feed = {
            "x": normal(2, 3, seed=seed) * scale,
            "n": ints(rng.integers(-9, 9, 6)),
            "flags": rng.random((2, 3)) < 0.4,
        }
        assert_same(run_file(runner, content, feed), original(**feed))


def test_constants_are_aligned(replaced):
    content = np.frombuffer(replaced[0], np.uint8)
    model = schema.Model.GetRootAs(content)
    buffers = [model.Buffers(index) for index in range(model.BuffersLength())]
    assert {(each.DataAsNumpy().ctypes.data - content.ctypes.data) % 16 for each in buffers if each.DataLength()} == {0}
