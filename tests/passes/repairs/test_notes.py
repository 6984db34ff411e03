import pytest
import tensorflow as tf

import tfrewrite
from tests.helpers import floats, ops_in, trace
from tests.helpers.repairs import notes_of
from tfrewrite.passes.rule import ANY_OP
from tfrewrite.support import tf_private
from tfrewrite.targets.common.target import LITERT_RULES

pytestmark = pytest.mark.quick


def test_rules_name_real_ops():
    assert not [op for rule in LITERT_RULES for op in rule.ops if op != ANY_OP and tf_private.op_def(op) is None]


def test_each_repair_is_noted_once_under_the_users_node():
    notes = notes_of(
        *trace(
            lambda x: tf.function(lambda x: tf.raw_ops.IRFFT(input=tf.complex(x, x), fft_length=[6]))(x),
            {"x": floats(4)},
        )
    )
    noted = [(repair.op, repair.origin.name) for repair in notes.repairs]
    assert noted == [("Complex", "Complex"), ("IRFFT", "IRFFT")]
    assert notes.rewritten["IRFFT"] == 1 and all(repair.origin.function for repair in notes.repairs)


def test_repairs_follow_the_target_unless_told():
    graph = trace(lambda x: tf.acos(x), {"x": floats(2)})
    settings = {}, {"repair_ops": False}, {"target": "lists"}, {"target": "lists", "repair_ops": True}
    assert [ops_in(tfrewrite.rewrite(*graph, **each).graph_def)["Acos"] for each in settings] == [0, 1, 1, 0]


def test_long_chain_of_constants_needs_no_recursion():
    def program(x):
        zero = tf.constant(0.0)
        for _ in range(1100):
            zero = tf.identity(-zero)
        return x + tf.acos(zero)

    assert not notes_of(*trace(program, {"x": floats(2)})).repairs
