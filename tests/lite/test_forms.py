"""The GPU's forms give the original's answers: on the CPU, and on the accelerator where there is a driver."""

import numpy as np
import pytest
import tensorflow as tf

from tests.helpers import assert_same
from tests.helpers.devices import converted, normal, program_of, run_file
from tfrewrite.ir.feed import Feed
from tfrewrite.lite import flatbuffer, kernels, passes
from tfrewrite.runtimes import accelerator, compiled_model, litert_runner
from tfrewrite.runtimes.runner import answers_of
from tfrewrite.targets import gpu

FEED = {"x": normal(2, 3, 4), "ids": np.int32([[2, 0, 1], [1, 1, 3]])}


def five(x):
    return tf.reshape(tf.tile(x, [1, 2, 2]), [2, 3, 2, 4, 2])


PROGRAMS = {
    "gathers": lambda x, ids: [
        tf.gather(x, ids, axis=2),
        tf.gather(x, ids % 3, batch_dims=1),
        tf.gather_nd(x, ids[:, 1:] % 2),
        tf.slice(x, [0, 0, ids[0, 0]], [2, 3, 2]),
        x[:, ::-2, 1],
    ],
    "sums": lambda x, ids: [
        tf.cumsum(x, 1, exclusive=True, reverse=True),
        tf.cumsum(ids * 4097, 1),
        tf.pad(x, [[1, 0], [0, 2], [0, 0]]),
        tf.pad(ids, [[1, 0], [0, 2]]),
        tf.math.unsorted_segment_max(x, ids, 4),
        tf.scatter_nd(ids[..., None], x, [5, 4]),
    ],
    "integers": lambda x, ids: [
        ids + np.int32([4097, 5, 7]),
        tf.less(np.int32([[1], [2]]), ids),
        tf.where(ids[0] > 0, ids, ids[0, 0] + 3),
        tf.minimum(ids, 2**31 - 1),
        tf.argmin(x, 1, tf.int32),
        tf.reduce_all(ids > 0, 1),
        tf.one_hot(ids, 4),
    ],
    "products": lambda x, ids: [
        normal(5, 3) @ x,
        x @ tf.transpose(x[:1], [0, 2, 1]),
        tf.nn.log_softmax(x),
        tf.math.l2_normalize(x, -1),
        tf.reduce_sum(x, -1, keepdims=True) * normal(6),
        tf.add_n([x, x * x, tf.tanh(x)]),
        tf.stack(tf.unstack(x, axis=1)[::-1]),
    ],
    "causal attention": lambda x, ids: [
        tf.nn.softmax(tf.where(np.tri(3, dtype=bool), tf.matmul(x, x, transpose_b=True), -1e4)) @ x,
        tf.where(np.tri(2, 3, dtype=bool), ids, ids * 3),
        tf.concat([x, x], 1),
    ],
    "constants with several rows": lambda x, ids: [
        x + normal(2, 3, 4),
        tf.minimum(x[0], normal(3, 1)),
        x[0, 0] * normal(4),
        normal(3, 4) - x[1],
        ids * np.int32([[2, 3, 4], [5, 6, 7]]),
        tf.where(np.bool_([0, 1, 1, 0]), x[0, 0], x[1, 1]),
    ],
    "a first axis, and a last one that is no multiple of four": lambda x, ids: [
        tf.nn.softmax(x[0, 0]),
        tf.tensordot(x[0, 0], normal(4, 5), 1) + normal(5),
        tf.cumsum(x, 0),
        tf.pad(x, [[1, 0], [0, 0], [2, 1]], "REFLECT"),
        tf.argmax(tf.reshape(x - 9, [2, 4, 3]), 2, tf.int32),
        tf.argmax(ids - 9, 1, tf.int32),
        tf.cumsum(x[0, :, 0], 0, reverse=True),
        tf.reverse(tf.transpose(x, [0, 2, 1]), [2]),
        *tf.math.top_k(tf.reshape(x, [4, 6]), 5),
        *tf.math.top_k(tf.reshape(x, [24]), 3),
    ],
    "five axes": lambda x, ids: [
        tf.reshape(each, [-1, 2])
        for each in (
            tf.transpose(five(x), [3, 1, 4, 0, 2]),
            tf.reduce_max(five(x) * five(x)[:, :1, :, :1], [1, 3]),
            tf.concat([five(x)[..., 1:3, :], tf.nn.softmax(five(x))], 3),
            tf.gather(five(x), ids[0], axis=1),
        )
    ],
}


@pytest.fixture(scope="module", params=PROGRAMS)
def lowered(request):
    content, original = converted(PROGRAMS[request.param], FEED, target="gpu")
    program = passes.lower(program_of(content), passes.Goal(gpu.TARGET.can), gpu.TARGET.lowerings)
    return program, original(**FEED)


def test_every_op_has_a_form_with_the_same_answer(lowered):
    program, wanted = lowered
    assert not list(kernels.complaints(program, gpu.TARGET.can, ""))
    assert_same(run_file(litert_runner.runner, flatbuffer.pack(program), FEED), wanted)


def test_accelerator_takes_all_of_them_and_agrees(lowered, tmp_path):
    if not accelerator.is_available():
        pytest.skip(f"LiteRT finds no GPU driver. On Linux: {accelerator.INSTALL}")
    file = flatbuffer.write(lowered[0], tmp_path / "m.tflite")
    reply = accelerator.compile_for_gpu(file, 60)
    assert not reply.complaints and reply.delegation.ops == reply.delegation.delegated
    assert_same(answers_of(compiled_model.on_gpu(file), [[Feed("serving_default", FEED)]], 60)[0][0], lowered[1])
