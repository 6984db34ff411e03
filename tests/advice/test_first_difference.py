import pytest
import tensorflow as tf

import tfrewrite
from tests.helpers import floats, trace
from tests.helpers.command import save_program

WRONG = {"Atan": lambda x: tf.tanh(x)}


def step(x):
    return tf.exp(tf.atan(tf.sigmoid(x) * 3, "culprit") / 2)


PLACES = {
    "graph": lambda x: step(x + 1) * 2,
    "call": lambda x: tf.function(step, autograph=False)(x + 1) * 2,
    "branch": lambda x: tf.cond(tf.size(x) > 0, lambda: step(x), lambda: x) * 2,
    "loop": lambda x: tf.scan(lambda state, row: step(state + row), x, tf.zeros([2])) * 2,
}


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.slow
def test_wrong_node_is_found(place):
    graph = trace(PLACES[place], {"x": floats(3, 2)}, {"x": [3, 2]})
    report = tfrewrite.rewrite(*graph, replacements=WRONG, target="lists", verify=True).report
    first = report.verification["first_difference"]
    assert report.status == "mismatch" and first["op"] == "Atan" and first["name"].endswith("culprit")
    assert bool(first["function"]) == (place != "graph")
    assert "first difference: Atan at" in str(report) and "repaired there" in str(report)


def test_fault_of_the_converter_is_found_in_a_saved_model(tmp_path):
    """The stock converter's L2_NORMALIZATION takes the last axis only. With its parts exposed, it is not made."""
    model = save_program(tmp_path / "m", lambda x: tf.tanh(tf.math.l2_normalize(x + 1, name="unit")) + 1, x=[2, 3])
    assert tfrewrite.check(model, verify=True).verification["first_difference"]["name"] == "unit"
