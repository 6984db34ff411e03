"""Each pass alone, on a graph of a few nodes."""

import pytest
import tensorflow as tf

from tests.helpers.passes import assert_prints, context_with, module_of, ops_of, printed, run
from tfrewrite.driver.passes import PASSES
from tfrewrite.passes.control_flow.branches import cases_to_ifs
from tfrewrite.passes.legacy import upgrade_legacy
from tfrewrite.passes.lists.stage import decide_lists, inline_calls_with_lists, lower_lists
from tfrewrite.passes.litert import WORKAROUND_PASSES
from tfrewrite.passes.litert.loop_results import separate_loop_results
from tfrewrite.passes.litert.zero_buffers import hide_zero_buffers
from tfrewrite.passes.loops.chunks import chunk_loops
from tfrewrite.passes.loops.steps import inline_calls_in_loops
from tfrewrite.passes.repairs.repairer import repair
from tfrewrite.passes.whole_model.float64 import narrow_float64

pytestmark = pytest.mark.quick
INDEX = tf.TensorSpec([], tf.int32)


def running_sum(x):
    return tf.scan(tf.add, x, tf.zeros([4]))


def test_no_pass_changes_a_plain_graph():
    for passes, shape in ((PASSES, [None]), (WORKAROUND_PASSES, [4])):  # an output that may be empty is copied
        assert not any(run(module_of(lambda x: tf.tanh(x), x=shape), *(each.run for each in passes)))


def test_unread_list_goes_with_its_loop_variable():
    def program(x):
        unread = tf.TensorArray(tf.float32, 3)
        return tf.while_loop(lambda i, *_: i < 3, lambda i, x, a: (i + 1, -x, a.write(i, x)), (0, x, unread))[1]

    assert_prints(
        module_of(program, x=[2]),
        """
        %0: float32[2] = Placeholder()
        %1: int32[], %2: float32[2] = StatelessWhile(0, %0)
          (%3: int32[], %4: float32[2]):
            %5: bool[] = Less(%3, 3)
            %6: bool[] = Identity(%5)
            return %6
          (%7: int32[], %8: float32[2]):
            %9: int32[] = AddV2(%7, 1)
            %10: int32[] = Identity(%9)
            %11: float32[2] = Neg(%8)
            %12: float32[2] = Identity(%11)
            return %10, %12
        %13: float32[2] = Identity(%2)
        return %13, %0
        """,
    )


def test_frames_are_raised():
    module = module_of(running_sum, lowered=True, x=[None, 4])
    assert "Enter" in ops_of(module) and run(module, upgrade_legacy) == [True]
    assert "Enter" not in ops_of(module) and "While" in printed(module)


def test_case_becomes_a_search_of_ifs():
    module = module_of(lambda i: tf.switch_case(i, [lambda n=n: tf.constant(n) for n in range(4)]), i=INDEX)
    assert run(module, cases_to_ifs) == [True] and ops_of(module).count("StatelessIf") == 3


def test_calls_are_inlined_only_where_lists_or_loops_need_it():
    def program(x):
        rows = tf.function(lambda x: tf.raw_ops.TensorListFromTensor(tensor=x, element_shape=[4]))(x)
        stacked = tf.raw_ops.TensorListStack(input_handle=rows, element_shape=[4], element_dtype=tf.float32)
        return tf.function(tf.sin)(tf.scan(tf.function(lambda a, b: a + b), stacked))

    module, counts = module_of(program, x=[None, 4]), []
    for each in (inline_calls_with_lists, inline_calls_in_loops):
        assert run(module, each) == [True]
        counts.append(ops_of(module).count("PartitionedCall"))
    assert counts == [2, 1]


def test_list_that_is_only_read_becomes_a_gather():
    module = module_of(lambda x, i: tf.TensorArray(tf.float32, 3).unstack(x).read(i), x=[3, 2], i=INDEX)
    run(module, decide_lists, lower_lists)
    assert ops_of(module) == ["Placeholder", "Placeholder", "Const", "GatherV2", "Identity"]
    assert module.notes.rewritten == {"TensorListFromTensor": 1, "TensorListGetItem": 1}


@pytest.mark.parametrize(("length", "loops"), [(5, 1), (None, 2), (500, 2)])
def test_long_loops_are_chunked(length, loops):
    module = module_of(running_sum, x=[length, 4])
    run(module, chunk_loops, lower_lists)
    assert ops_of(module).count("StatelessWhile") == loops and "XlaDynamicUpdateSlice" in ops_of(module)


@pytest.mark.parametrize(("length", "is_hidden"), [(5, False), (500, True)])
def test_only_large_buffers_are_hidden(length, is_hidden):
    assert run(module_of(running_sum, x=[length, 4]), lower_lists, hide_zero_buffers) == [True, is_hidden]


def test_loop_is_not_returned_directly():
    module = module_of(
        lambda x: tf.function(lambda x: tf.while_loop(lambda y: y < 9, lambda y: (y * 2,), (x,)))(x), x=[]
    )
    (body,) = next(node.bodies for node in module.walk() if node.bodies)
    body.exit.set_input(0, body.results[0].source())
    assert run(module, separate_loop_results, separate_loop_results) == [True, False]
    assert body.results[0].node.op == "Identity"


def test_repair_names_its_rule():
    module = module_of(lambda x: tf.atan(x), x=[None])
    assert run(module, repair) == [True] and [each.rule for each in module.notes.repairs] == ["transcendental.atan"]
    assert run(module, repair, context=context_with(repair_ops=False)) == [False]


def test_narrowing_casts_at_the_edges():
    module = module_of(lambda x: tf.tanh(x), x=tf.TensorSpec([2], tf.float64))
    assert run(module, narrow_float64) == [True]
    made = [f"{node.op} {node.outputs[0].type}" for node in module.walk()]
    assert made[:4] == ["Placeholder float64[2]", "Cast float32[2]", "Tanh float32[2]", "Cast float64[2]"]
