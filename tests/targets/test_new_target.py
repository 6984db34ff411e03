"""A target is one file: this one is like a GPU delegate, with no loops, fixed sizes and few ops."""

import sys

import numpy as np
import pytest
import tensorflow as tf

import tfrewrite
from tests.helpers import LiteRunner, floats, trace
from tests.helpers.devices import op_names
from tfrewrite import targets

SOURCE = """
from tfrewrite.lite import flatbuffer, kernels
from tfrewrite.runtimes import litert_runner
from tfrewrite.support.capabilities import Capabilities, Kernel
from tfrewrite.targets.common.target import Check, Target

OPS = dict.fromkeys("ADD MUL SLICE SPLIT RESHAPE CONCATENATION BROADCAST_TO".split(), Kernel(frozenset({"float32"})))
OPS |= {"TANH": Kernel(max_rank=2), "LOGISTIC": Kernel(max_version=0)}


def check(subject, converted):
    lacking = kernels.complaints(flatbuffer.read(converted.flatbuffer), subject.can, "The chip")
    return Check(subject.blockers((*converted.complaints, *lacking), converted.stopped))


CAN = Capabilities(tflite=True, loops=False, dynamic_shapes=False, ops=OPS)
TARGET = Target(name="The chip", can=CAN, check=check, runner=litert_runner.runner)
"""
X = {"x": floats(3, 2)}


@pytest.fixture(autouse=True)
def chip(tmp_path, monkeypatch):
    (tmp_path / "chip.py").write_text(SOURCE)
    monkeypatch.setattr(targets, "__path__", [*targets.__path__, str(tmp_path)])
    yield
    sys.modules.pop(f"{targets.__name__}.chip", None)


def test_loops_are_unrolled_and_lacking_ops_replaced():
    def program(x):
        return tf.tile(-tf.scan(lambda total, row: tf.tanh(total + row), x, tf.zeros([2])), [2, 1])

    content = tfrewrite.to_tflite(*trace(program, X, {"x": [3, 2]}), target="chip")
    assert not {"WHILE", "TILE", "NEG"} & set(op_names(content))
    np.testing.assert_allclose(LiteRunner(content)(**X)["Identity"], program(X["x"]), atol=1e-6)


def test_ops_are_held_against_types_ranks_and_versions():
    def program(x):
        return tf.tanh(x[None] + 1), tf.sigmoid(x), tf.cast(x, tf.int32) * 3

    report = tfrewrite.check(*trace(program, X, {"x": [None, 2]}), target="chip")
    reasons = {each["op"]: each["reason"] for each in report.unsupported}
    assert reasons["Tanh"] == "The chip has no TANH for more than 2 axes" and "pinned to 1" in report.warnings[0]
    assert reasons["Mul"] == "The chip has no MUL for int32" and "up to version 0" in reasons["Sigmoid"]


def test_it_refuses_a_quantization_that_it_lacks():
    with pytest.raises(tfrewrite.UsageError, match="The chip has no kernels for --quantize=float16"):
        tfrewrite.rewrite("any", target="chip", quantize="float16")
