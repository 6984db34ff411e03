"""The machinery under the rules: rollback, the budget, and rules that are traced."""

from dataclasses import replace

import numpy as np
import pytest
import tensorflow as tf

from tests.helpers import GraphRunner, floats
from tests.helpers.passes import context_with, module_of, ops_of, printed, run
from tfrewrite.frontend.exporter import export_model, finish
from tfrewrite.ir.model import Model
from tfrewrite.ops.control import failing_if
from tfrewrite.passes.repairs.repairer import repair
from tfrewrite.passes.rule import RuleSet
from tfrewrite.support.diagnostics import Declined

pytestmark = pytest.mark.quick


def applied(rule, program, op="Sin", traced=False, **specs):
    rules, module = RuleSet(), module_of(program, **specs)
    rules.add(op, action="tested", traced=traced)(rule)
    before = printed(module)
    (changed,) = run(module, repair, context=replace(context_with(), rules=rules))
    assert changed == (printed(module) != before)
    return module


def runner_of(module):
    finish(module)
    run = GraphRunner(export_model(module, Model(module.source)).graph_def, ["Identity"])
    return lambda **feed: run(**feed)["Identity"]


def sine_in_a_loop(x, y):
    return tf.while_loop(lambda i, x: i < 3, lambda i, x: (i + 1, tf.sin(x)), (0, x))[1] + y


def test_declining_takes_back_every_edit():
    def rule(b, node, x):
        outside = b.module.tensor("y:0")
        node.set_input(0, b.add(x, b.capture(outside)))  # gives the loop another variable
        node.set_attr("T", tf.int32)
        node.op = "Cos"
        node.replace_with([node.inputs[0]])
        raise Declined("it has changed its mind")

    module = applied(rule, sine_in_a_loop, x=[2], y=[2])
    assert printed(module) == printed(module_of(sine_in_a_loop, x=[2], y=[2]))
    assert module.notes.warnings[0].endswith("is not repaired: it has changed its mind.") and not module.notes.repairs
    np.testing.assert_allclose(runner_of(module)(x=[1, 2], y=[0, 0]), np.sin(np.sin(np.sin([1, 2]))), 1e-6)


def test_rule_that_fires_on_its_own_result_is_stopped():
    module = applied(lambda b, node, x: -b.op("Sin", -x), lambda x: tf.sin(x), x=[2])
    assert ops_of(module) == ["Placeholder", "Sin", "Identity"]
    assert "keep rewriting their own results, last test_repairer.<lambda>" in module.notes.warnings[0]


def test_two_rules_cannot_share_a_name():
    rules = RuleSet()
    rules.add("Sin", action="")(abs)
    with pytest.raises(ValueError, match=r"builtins\.abs"):
        rules.add("Cos", action="")(abs)


def test_traced_rule_gets_constants_and_attributes_and_its_lists_are_lowered():
    def by_scan(x, axis, *, reverse):
        assert tf.get_static_value(axis) == 0 and x.shape.as_list() == [None, 2]
        return tf.scan(tf.add, x, reverse=reverse)

    module = applied(by_scan, lambda x: tf.cumsum(x, reverse=True), "Cumsum", traced=True, x=[None, 2])
    assert not [op for op in ops_of(module) if "TensorList" in op or op == "Cumsum"]
    assert {node.origin.name for node in module.walk()} == {"x", "Cumsum", "Identity"}
    runner = runner_of(module)
    for x in (floats(1, 2), floats(70, 2)):
        np.testing.assert_allclose(runner(x=x), np.cumsum(x[::-1], 0)[::-1], 1e-5, 1e-5)


def test_traced_rule_takes_a_list_of_inputs_as_one_argument():
    module = applied(lambda terms: terms[0] - terms[1], lambda a, b: tf.add_n([a, b]), "AddN", True, a=[], b=[])
    assert runner_of(module)(a=5, b=3) == 2


def test_traced_rule_may_pass_or_decline():
    def declining(x):
        raise Declined("no")

    assert "Sin" in ops_of(applied(lambda x: None, lambda x: tf.sin(x), traced=True, x=[2]))
    assert applied(declining, lambda x: tf.sin(x), traced=True, x=[2]).notes.warnings == [
        "Sin 'Sin' is not repaired: no."
    ]


@pytest.mark.parametrize("shape", [(), (3,)])
def test_traced_rule_can_fail_at_run_time(shape):
    runner = runner_of(applied(lambda x: failing_if(x < 0, x), lambda x: tf.sin(x), traced=True, x=shape))
    assert runner(x=np.ones(shape)).tolist() == np.ones(shape).tolist()
    with pytest.raises(tf.errors.InvalidArgumentError):
        runner(x=-np.ones(shape))
