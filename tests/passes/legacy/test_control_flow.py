import numpy as np
import pytest
import tensorflow as tf
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

import tfrewrite
from tests.helpers import GraphRunner, assert_rewrites, floats, ints, ops_in, trace
from tests.helpers.tf1 import assert_graph_upgrades, assert_upgrades, build, legacy_ops, v1

FEEDS = [{"x": floats(rows, 2), "n": ints(n)} for rows, n in ((3, 2), (1, 0), (4, 5))]
ANY_ROWS = tf.TensorShape([None, None])


def repeat(n, body, value):
    return tf.while_loop(lambda i, _: i < n, lambda i, y: (i + 1, body(i, y)), [0, value])[1]


def growing(x, n):
    invariants = [tf.TensorShape([]), ANY_ROWS]
    return tf.while_loop(lambda i, _: i < n, lambda i, y: (i + 1, tf.concat([y, x], 0)), [0, x[:1]], invariants)[1]


def body_reads_the_condition(x, n):
    seen = []

    def condition(i, y):
        seen.append(y * 2)
        return tf.logical_and(i < n, tf.reduce_sum(seen[0]) < 1e3)

    return tf.while_loop(condition, lambda i, y: (i + 1, seen[0] + 1), [0, x])[1]


def value_index(x, n):
    false, true = tf.raw_ops.Switch(data=x, pred=n > 1)
    return tf.raw_ops.Merge(inputs=[true * 2, false])


def cond_gradient(x, n):
    y = tf.cond(n > 1, lambda: tf.exp(x) * 2, lambda: -x)
    return y, tf.gradients(y, x, tf.sin(y))[0]


def crossed_conds(x, n):
    """Each Merge of one predicate leads to a Merge of the other."""
    switch, merge = tf.raw_ops.Switch, lambda *sides: tf.raw_ops.Merge(inputs=sides)[0]
    p, q = n > 1, n > 3
    (p0, p1), (q0, q1) = switch(data=x, pred=p), switch(data=x, pred=q)
    (a0, a1), (b0, b1) = switch(data=merge(q0, q1 * 2), pred=p), switch(data=merge(p0, p1 * 3), pred=q)
    return merge(a0 + p0, a1 - p1), merge(b0 * q0, b1 + q1)


PROGRAMS = {
    "invariant": lambda x, n: repeat(n, lambda i, y: y * 0.5 + x, x),
    "body returns an invariant": lambda x, n: repeat(n, lambda i, y: x, -x),
    "nested loops": lambda x, n: repeat(n, lambda i, y: repeat(i, lambda j, z: z + x, y), x),
    "cond in loop": lambda x, n: repeat(n, lambda i, y: tf.cond(i > 0, lambda: y + x, lambda: -y), x),
    "loop in cond": lambda x, n: tf.cond(n > 1, lambda: repeat(n, lambda i, y: y + x, x), lambda: x),
    "cond in condition": lambda x, n: tf.while_loop(
        lambda i, y: tf.cond(i < n, lambda: i < 3, lambda: False), lambda i, y: (i + 1, y + y), [0, x]
    ),
    "constant branches": lambda x, n: tf.cond(n > 1, lambda: 1.0, lambda: 2.0) * x,
    "invalid untaken side": lambda x, n: tf.cond(n < tf.shape(x)[0], lambda: tf.gather(x, n), lambda: x[0]),
    "case": lambda x, n: v1.case([(n < 1, lambda: x), (n < 3, lambda: -x)], default=lambda: x * x),
    "growing": growing,
    "body reads the condition": body_reads_the_condition,
    "value_index": value_index,
    "cond gradient": cond_gradient,
    "crossed conds": crossed_conds,
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_raised_graph_gives_the_same_answers(name):
    assert_upgrades(PROGRAMS[name], *FEEDS, add_shapes=len(name) % 2)


def test_same_predicate_inside_and_after_a_cond():
    def program(x, n):
        p = n > 1
        y = tf.cond(p, lambda: tf.cond(p, lambda: x + 1, lambda: x + 2), lambda: x + 3)
        return tf.cond(p, lambda: y * x, lambda: y - x)

    assert_upgrades(program, *FEEDS)


def test_one_if_for_a_cond_and_no_select():
    result = assert_upgrades(lambda x, n: tf.cond(n > 1, lambda: (x + 1, x + 2), lambda: (-x, x * 3)), *FEEDS)
    assert ops_in(result.graph_def)["StatelessIf"] == 1 and not {"Select", "SelectV2"} & set(ops_in(result.graph_def))
    assert result.report.rewritten["Merge"] == 2


def test_random_value_is_drawn_once():
    def program(x, n):
        def twice():
            noise = tf.random.uniform([])
            return noise + 0.0, tf.cond(n > 3, lambda: noise * 1.0, lambda: noise)

        return tf.subtract(*tf.cond(n > 1, twice, lambda: (0.0, 0.0)))

    assert ops_in(assert_upgrades(program, *FEEDS, litert=False, warnings=1).graph_def)["RandomUniform"] == 1


def test_assert_runs_only_in_its_branch_and_iteration():
    def step(i, y):
        with tf.control_dependencies([tf.Assert(i < 4, [i])]):
            return y + 1

    graph_def, config = build(lambda x, n: repeat(n, step, x), FEEDS[0])
    result = assert_graph_upgrades(graph_def, config, {"x": floats(1, 2), "n": ints(4)})
    with pytest.raises(tf.errors.InvalidArgumentError, match="assertion failed"):
        GraphRunner(result.graph_def, config.output_arrays)(**FEEDS[2])


def test_exit_and_merge_as_control_outputs():
    def program(x, n):
        tf.cond(n > 1, lambda: x, lambda: -x)
        return repeat(n, lambda i, y: y + x, x)

    graph_def, config = build(program, FEEDS[0], control_output_arrays="while/Exit,while/Exit_1,cond/Merge")
    result = assert_graph_upgrades(graph_def, config, *FEEDS, litert=False)
    assert {"while/Exit", "cond/Merge"} <= {node.name for node in result.graph_def.node}


def lowered(program, feed):
    specs = [tf.TensorSpec([None] * np.ndim(value), value.dtype, name) for name, value in feed.items()]
    frozen = convert_variables_to_constants_v2(tf.function(program, specs, autograph=False).get_concrete_function())
    return frozen.graph.as_graph_def(), tfrewrite.GraphImportConfig.from_flags(output_arrays="Identity")


def test_lowered_tf2_with_switch_n():
    weight = tf.Variable(0.5)

    def program(x, n):
        sides = [lambda: x * weight, lambda: tf.map_fn(tf.sin, x), lambda: repeat(n, lambda i, y: y * weight, x)]
        return repeat(2, lambda i, y: y + tf.switch_case(n - i, sides), x)

    graph_def, config = lowered(program, FEEDS[0])
    assert "_SwitchN" in ops_in(graph_def)
    assert_graph_upgrades(graph_def, config, *FEEDS, {"x": floats(2, 2), "n": ints(1)})
    default = tfrewrite.rewrite(graph_def, target="lists").report
    assert [port["name"] for port in (*default.inputs, *default.outputs)] == ["x", "n", "Identity"]


def test_frames_inside_a_function():
    inner, config = build(lambda x, n: tf.map_fn(lambda row: tf.cond(n > 1, lambda: -row, lambda: row), x), FEEDS[0])

    def imported(x, n):
        return tf.import_graph_def(inner, {"x:0": x, "n:0": n}, list(config.output_arrays))

    function = v1.wrap_function(imported, [tf.TensorSpec([None, None]), tf.TensorSpec([], tf.int32)])
    assert_graph_upgrades(*trace(lambda x, n: function(x, n), FEEDS[0]), *FEEDS)


def test_stale_shape_of_a_loop_variable_is_not_trusted():
    graph_def, config = build(lambda x, n: tf.shape(growing(x, n)), FEEDS[0], add_shapes=True)
    for node in graph_def.node:
        if node.name in ("while/Merge_1", "while/Identity_1", "while/Exit_1"):
            node.attr["_output_shapes"].list.shape[0].dim[0].size = 1
    result = tfrewrite.rewrite(graph_def, config, target="lists")
    assert GraphRunner(result.graph_def, ["Shape"])(**FEEDS[0])["Shape"].tolist() == [7, 2]


def test_without_pruning_the_leftovers_do_not_keep_the_frames():
    assert_graph_upgrades(*build(PROGRAMS["cond in loop"], FEEDS[0], prune_unused_nodes=False), *FEEDS, litert=False)


def test_noupgrade_legacy_keeps_the_frames():
    graph_def, config = build(PROGRAMS["cond in loop"], FEEDS[0], upgrade_legacy=False)
    result = assert_rewrites(graph_def, config, FEEDS, litert=False, target="lists")
    assert legacy_ops(result.graph_def) == legacy_ops(graph_def)


def test_restricted_to_tpu_nodes():
    def program(x, n):
        return PROGRAMS["invariant"](PROGRAMS["invariant"](x, n), n)

    graph_def, config = build(program, FEEDS[0], restrict_functionalization_to_tpu_nodes=True)
    for node in graph_def.node:
        if node.name.startswith("while_1/"):
            node.attr["_tpu_replicate"].s = b"cluster"
    ops = ops_in(tfrewrite.rewrite(graph_def, config, target="lists").graph_def)
    assert (ops["LoopCond"], ops["StatelessWhile"]) == (1, 1)


def either(x, n):
    """No If can say this: the two predicates are only known to exclude each other."""
    low, high = tf.raw_ops.Switch(data=x, pred=n < 2)[1], tf.raw_ops.Switch(data=-x, pred=n >= 2)[1]
    return tf.raw_ops.Merge(inputs=[low, high], name="either")[0]


def test_unstructured_merge_stays_and_blocks_no_other_list():
    graph_def, config = build(lambda x, n: either(tf.map_fn(tf.sin, x), n), FEEDS[0])
    result = assert_rewrites(graph_def, config, FEEDS, litert=False, target="lists")
    assert legacy_ops(result.graph_def) == ["Merge", "Switch"]
    assert result.report.ok and "Merge 'either'" in result.report.warnings[0]


def test_list_through_an_unstructured_merge_is_refused(tmp_path):
    def program(x, n):
        items = tf.raw_ops.TensorListFromTensor(tensor=x, element_shape=-1)
        low, high = tf.raw_ops.Switch(data=items, pred=n < 2)[1], tf.raw_ops.Switch(data=items, pred=n >= 2)[1]
        return tf.raw_ops.TensorListLength(input_handle=tf.raw_ops.Merge(inputs=[low, high], name="either")[0])

    result = tfrewrite.rewrite(*build(program, FEEDS[0]), target="lists")
    assert "Merge 'either'" in result.report.warnings[0]
    with pytest.raises(tfrewrite.UnsupportedError, match="TF1 control flow at 'Switch"):
        result.save(tmp_path / "out.pb")


def test_one_sided_output_stays():
    graph_def, config = build(lambda x, n: -tf.raw_ops.Switch(data=x, pred=n > 1)[1], FEEDS[0])
    result = assert_rewrites(graph_def, config, FEEDS[:1], litert=False, target="lists")
    assert "Neg 'Neg' is an output that only one side" in result.report.warnings[0]


def test_loop_that_assigns_a_reference_stays():
    def program(x, n):
        total = tf.raw_ops.VariableV2(shape=[], dtype=tf.int32)
        with tf.control_dependencies([v1.assign(total, 0)]):
            return repeat(n, lambda i, y: y + v1.assign_add(total, 1), tf.identity(n))

    graph_def, config = build(program, FEEDS[0])
    result = tfrewrite.rewrite(graph_def, config, target="lists")
    assert "AssignAdd 'while/AssignAdd' takes a reference" in result.report.warnings[0]
    assert legacy_ops(result.graph_def) == legacy_ops(graph_def)


def test_conds_nested_beyond_the_limit_still_run(monkeypatch):
    monkeypatch.setattr("tfrewrite.passes.legacy.functional_form.MAX_NESTING", 2)
    graph_def, config = build(
        lambda x, n: v1.case([(tf.equal(n, k), lambda k=k: x + k) for k in (0, 1, 5, 2)], default=lambda: x), FEEDS[0]
    )
    result = assert_rewrites(graph_def, config, FEEDS, litert=False, target="lists")
    assert "nests more than" in result.report.warnings[0] and ops_in(result.graph_def)["StatelessIf"] == 2
