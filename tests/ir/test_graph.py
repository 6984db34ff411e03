"""The graph, its journal, its verifier, and what must leave it alone."""

import pytest
import tensorflow as tf

from tests.helpers import TESTDATA
from tests.helpers.passes import assert_prints, module_of, printed, run
from tfrewrite import GraphImportConfig
from tfrewrite.frontend.exporter import export_model
from tfrewrite.frontend.formats import loader
from tfrewrite.frontend.importer.importer import import_model
from tfrewrite.ir import calls, clones, journal, verifier
from tfrewrite.ir.analysis.inference import infer_shapes
from tfrewrite.ir.builder import Builder

pytestmark = pytest.mark.quick


def doubling(x, y):
    return tf.while_loop(lambda i, x: i < 3, lambda i, x: (i + 1, x + x), (0, x))[1] * y


def node_of(module, op):
    return next(node for node in module.walk() if node.op == op)


def test_values_know_their_users():
    module = module_of(lambda x: x * x, x=[2])
    product, x = node_of(module, "Mul"), module.tensor("x:0")
    assert x.users[product] == 2
    product.replace_with([x])
    assert product not in x.users and not product.is_alive
    assert_prints(module, "%0: float32[2] = Placeholder()\n%1: float32[2] = Identity(%0)\nreturn %1, %0")


def test_a_value_is_captured_once_and_stays_invariant():
    module = module_of(doubling, x=[2], y=[2])
    loop, y = node_of(module, "StatelessWhile"), module.tensor("y:0")
    inside = calls.capture(loop.bodies[1], y)
    assert calls.capture(loop.bodies[1], y) is inside and calls.outermost(inside) is y
    assert not verifier.faults_of(module)


def test_inlining_copies_the_callee():
    module = module_of(lambda x: tf.function(tf.sin)(x) + 1, x=[2])
    assert clones.inline_calls(module.graph) and not any(node.bodies for node in module.walk())
    assert node_of(module, "Sin").origin.calls == ["PartitionedCall"]


def test_outer_rollback_undoes_an_inner_transaction():
    module = module_of(doubling, x=[2], y=[2])
    before, product = printed(module), node_of(module, "Mul")
    with journal.transaction() as outer:
        with journal.transaction():
            product.replace_with([Builder.replacing(module, product).sub(*product.inputs)])
        calls.keep_slots(node_of(module, "StatelessWhile"), [0], [0])
        outer.roll_back()
    assert printed(module) == before and not verifier.faults_of(module)


def test_order_and_facts_follow_edits_and_rollbacks():
    def state():
        infer_shapes(module)
        return [node.op for node in module.graph.ordered([result])], result.outputs[0].shape

    module = module_of(lambda x: tf.sin(x), x=[None])
    result = node_of(module, "Sin")
    assert state() == (["Placeholder", "Sin"], (None,))
    with journal.transaction() as edit:
        result.set_input(0, Builder.replacing(module, result).constant([1.0, 2.0], tf.float32))
        assert state() == (["Const", "Sin"], (2,))
        edit.roll_back()
    assert state() == (["Placeholder", "Sin"], (None,))


DAMAGE = {
    "is gone or in another body": lambda m: m.graph.remove(node_of(m, "Mul")),
    "has 1 inputs, and takes 2": lambda m: node_of(m, "Mul").set_inputs([m.tensor("x:0")]),
    "where its attributes say int32": lambda m: node_of(m, "Mul").set_attr("T", tf.int32),
    "numbers of arguments": lambda m: node_of(m, "StatelessWhile").add_input(m.tensor("y:0")),
    "is not among the users": lambda m: m.tensor("y:0").users.clear(),
    "reads x:0": lambda m: node_of(m, "Less").set_input(0, m.tensor("x:0")),
}


@pytest.mark.parametrize("fault", DAMAGE)
def test_verifier_names_the_damage(fault):
    module = module_of(doubling, x=[2], y=[2])
    DAMAGE[fault](module)
    assert fault in "; ".join(verifier.faults_of(module))


def test_runner_blames_the_pass_that_breaks_the_graph_or_hides_a_change():
    def breaking(module, context):
        node_of(module, "Mul").set_attr("T", tf.int32)
        return True

    def secretive(module, context):
        node_of(module, "Mul").op = "Sub"
        return False

    for each in (breaking, secretive):
        with pytest.raises(AssertionError, match=f"After {each.__name__}"):
            run(module_of(doubling, x=[2], y=[2]), each)


def test_inference_and_the_writer_leave_the_graph_alone():
    def structure():
        return [
            (n, n.op, *n.inputs, dict(n.changed_attrs), [b.is_public for b in n.bodies]) for n in module.graph.walk()
        ]

    config = GraphImportConfig.from_flags(input_shapes="1,4,3")
    model = loader.load(TESTDATA / "lstm", config)
    module = import_model(model, config)
    before = structure()
    assert infer_shapes(module).specialised
    assert export_model(module, model).graph_def == export_model(module, model).graph_def
    assert structure() == before
