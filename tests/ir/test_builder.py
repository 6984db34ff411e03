import pytest
import tensorflow as tf

from tests.helpers.passes import module_of
from tfrewrite.ir import verifier
from tfrewrite.ir.analysis.constants import Folding, literal
from tfrewrite.ir.builder import Builder
from tfrewrite.support.diagnostics import Origin

pytestmark = pytest.mark.quick


@pytest.fixture
def b():
    module = module_of(lambda x: x + 1, x=[None, 3])
    yield Builder(module, module.graph, "new", Origin("new"))
    assert not verifier.faults_of(module)


def test_constants_take_the_type_of_the_other_operand(b):
    total = b.add(b.module.tensor("x:0"), 2)
    assert (str(total.type), total.node.inputs[1].dtype, total.node.name) == ("float32[?,3]", tf.float32, "new/AddV2")


def test_static_sizes_fold_and_dynamic_ones_keep_their_symbol(b):
    x = b.module.tensor("x:0")
    assert literal(b.mul(b.dim(x, 1), 2)) == 6
    assert b.zeros([b.dim(x, 0), 5], tf.int32).fact.dims == (x.fact.dims[0], 5)


def test_guard_that_cannot_fire_adds_nothing(b):
    size = b.dim(b.module.tensor("x:0"), 0)
    assert b.guarded(size, b.op("Less", size, 0)) is size
    assert b.guarded(size, b.op("Less", size, 2)).node.op == "GatherV2"


def test_loop_infers_its_variables(b):
    x = b.module.tensor("x:0")
    count, grown = b.loop(
        [0, x], lambda b, v: b.op("Less", v[0], 4), lambda b, v: [b.add(v[0], 1), b.concat([v[1], b.capture(x)], 1)]
    )
    assert (count.shape, grown.fact.dims[0], grown.shape[1]) == ((), x.fact.dims[0], None)


def test_constant_analysis_computes_through_ops(b):
    constants = Folding(seconds=1).certain
    root = b.op("Rsqrt", b.add(b.constant([3.0, 15.0]), 1))
    assert constants.array(root).tolist() == [0.5, 0.25]
    assert constants.array(b.mul(b.module.tensor("x:0"), 2)) is None
