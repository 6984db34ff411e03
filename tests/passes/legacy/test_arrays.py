import pytest
import tensorflow as tf

import tfrewrite
from tests.helpers import GraphRunner, assert_rewrites, floats, ints, ops_in
from tests.helpers.tf1 import assert_graph_upgrades, assert_upgrades, build, legacy_ops, v1

FEEDS = [{"x": floats(rows, width), "n": ints(n)} for rows, width, n in ((3, 2, 2), (2, 1, 1), (5, 3, 4))]


def array(size, **options):
    return tf.TensorArray(tf.float32, size, clear_after_read=False, **options)


def length(x):
    return tf.shape(x)[0]


def fill(n, body, items):
    return tf.while_loop(lambda i, _: i < n, lambda i, each: (i + 1, body(i, each)), [0, items], parallel_iterations=1)[
        1
    ]


def grown(x, n):
    items = array(1, dynamic_size=True).unstack(x).write(length(x) + n, x[0])
    return items.size(), items.stack()


def joined_writes(x, n):
    """Two writes from one flow, which a control edge puts before the read."""
    items = array(2)
    with tf.control_dependencies([items.write(0, x).flow]):
        return items.write(1, -x).stack()


def stale_flow(x, n):
    items = array(0, dynamic_size=True).write(0, x)
    with tf.control_dependencies([items.write(1, -x).flow]):
        return items.size(), items.read(1)


def size_before_a_write(x, n):
    items = array(0, dynamic_size=True).write(0, x)
    before = items.size()
    return before, items.write(before, -x).size()


def flow_not_carried(x, n):
    items = array(n)

    def step(i):
        with tf.control_dependencies([items.write(i, x * tf.cast(i, tf.float32)).flow]):
            return [i + 1]

    with tf.control_dependencies(tf.nest.flatten(tf.while_loop(lambda i: i < n, step, [0]))):
        return items.stack()


def closed(x, n):
    items = array(1).write(0, x)
    row = items.read(0)
    with tf.control_dependencies([row]), tf.control_dependencies([items.close()]):
        return -row


def write_in_cond(x, n):
    def step(i, items):
        return tf.cond(x[i, 0] > 0, lambda: items.write(items.size(), x[i]), lambda: items)

    return fill(length(x), step, array(0, dynamic_size=True).write(0, x[0])).stack()


PROGRAMS = {
    "map": lambda x, n: tf.map_fn(lambda row: tf.map_fn(tf.sin, row), x),
    "map over two": lambda x, n: tf.map_fn(lambda rows: rows[0] * rows[1], (x, tf.cumsum(x)), tf.float32),
    "scan": lambda x, n: tf.scan(tf.add, x, reverse=True),
    "read and write": lambda x, n: fill(
        n, lambda i, a: a.write(i + 1, a.read(i) + 1), array(n + 1).write(0, x)
    ).stack(),
    "unwritten rows": lambda x, n: array(n + 2).write(1, x).stack(),
    "gather of unwritten rows only": lambda x, n: array(n + 2).write(1, x).gather([0, 2]),
    "unwritten row of a stated shape": lambda x, n: array(n, element_shape=[2]).read(0) + x[0, 0],
    "unstack into a larger array": lambda x, n: array(length(x) + n).unstack(x).stack(),
    "first rows only": lambda x, n: array(length(x)).unstack(x).gather(tf.range(n)),
    "scatter": lambda x, n: array(n + 3).write(1, x[0]).scatter([n + 1, 0], x[:2]).stack(),
    "scatter that grows": lambda x, n: array(0, dynamic_size=True).scatter([n + 1, 0], x[:2]).stack(),
    "split": lambda x, n: array(2, infer_shape=False).split(x, [n, length(x) - n]).read(1),
    "concat": lambda x, n: fill(n, lambda i, a: a.write(i, x[: i + 1]), array(n, infer_shape=False)).concat(),
    "array in a branch": lambda x, n: tf.cond(n > 1, lambda: tf.map_fn(tf.cos, x), lambda: x),
    "grown": grown,
    "joined writes": joined_writes,
    "stale flow": stale_flow,
    "size before a write": size_before_a_write,
    "flow not carried": flow_not_carried,
    "closed": closed,
    "write in cond": write_in_cond,
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_array_gives_the_same_answers_as_a_list(name):
    assert_upgrades(PROGRAMS[name], *FEEDS, add_shapes=len(name) % 2)


@pytest.mark.parametrize("shapes", ["?,?:", "3,2:"])
def test_unstack_and_stack_become_the_plain_list_ops(shapes):
    graph_def, config = build(lambda x, n: tf.scan(tf.add, tf.map_fn(tf.sin, x)), FEEDS[0], input_shapes=shapes)
    counts = tfrewrite.rewrite(graph_def, config, target="lists", optimize_loops=False).report.rewritten
    assert (counts["TensorArrayScatterV3"], counts["TensorListFromTensor"], counts["TensorListStack"]) == (2, 2, 2)
    assert not {"TensorListResize", "TensorListGather"} & set(counts)


@pytest.mark.parametrize(
    "program",
    [
        lambda x, n: array(n).unstack(x).stack(),
        lambda x, n: array(n).scatter([2, 0], x[:2]).stack(),
        lambda x, n: array(n).write(2, x).stack(),
    ],
    ids=["unstack", "scatter", "write"],
)
def test_array_of_fixed_size_does_not_grow(program):
    graph_def, config = build(program, FEEDS[0])
    result = assert_graph_upgrades(graph_def, config, {"x": floats(3, 2), "n": ints(3)}, litert=False)
    for each in (graph_def, result.graph_def):
        with pytest.raises(tf.errors.InvalidArgumentError):
            GraphRunner(each, config.output_arrays)(x=floats(3, 2), n=2)


def test_v2_ops_in_an_old_graph():
    graph_def, config = build(PROGRAMS["scan"], FEEDS[0])
    graph_def.versions.producer = 17
    for node in list(graph_def.node):
        if node.op == "TensorArrayV3":  # its flow was a constant then
            flow = graph_def.node.add(name=f"{node.name}/flow", op="Const")
            flow.attr["dtype"].type = tf.float32.as_datatype_enum
            flow.attr["value"].tensor.CopyFrom(tf.make_tensor_proto(0.0))
            del node.attr["identical_element_shapes"]
            for other in graph_def.node:
                other.input[:] = [flow.name if name == f"{node.name}:1" else name for name in other.input]
        if node.op.startswith("TensorArray"):
            node.op = node.op.replace("V3", "V2")
        if node.op == "Enter" and node.attr["T"].type == tf.resource.as_datatype_enum:
            node.attr["T"].type = tf.string.as_datatype_enum
    assert assert_graph_upgrades(graph_def, config, *FEEDS).report.rewritten["TensorArrayGatherV2"] == 1


def test_devices_and_colocation():
    def program(x, n):
        with tf.device("/cpu:0"), v1.colocate_with(tf.identity(x)):
            return write_in_cond(x, n)

    assert_upgrades(program, *FEEDS)


def racing(x, n):
    items = array(2, element_shape=[])
    return items.write(0, x[0, 0]).read(0), items.write(1, x[1, 0]).read(1)


def write_in_condition(x, n):
    def condition(i):
        with tf.control_dependencies([items.write(i, x).flow]):
            return i < n

    items = array(n + 1)
    with tf.control_dependencies(tf.nest.flatten(tf.while_loop(condition, lambda i: [i + 1], [0]))):
        return items.stack()


@pytest.mark.parametrize(
    ("program", "flags", "reason"),
    [
        (lambda x, n: tf.gradients(array(length(x)).unstack(x).read(n), x), {}, "TensorArrayGradV3 'gradients/"),
        (lambda x, n: tf.gradients(tf.map_fn(tf.sin, x), x), {}, "TensorArrayGradV3 'gradients/"),
        (racing, {}, "its writes branch"),
        (write_in_condition, {}, "writes it in a loop's condition"),
        (PROGRAMS["scan"], {"upgrade_legacy": False}, "TF1 control flow at 'scan/while/"),
    ],
    ids=["gradient", "loop gradient", "racing", "written in a condition", "not raised"],
)
def test_refused_array_stays_whole(program, flags, reason, tmp_path):
    graph_def, config = build(program, FEEDS[0], **flags)
    with pytest.raises(tfrewrite.UnsupportedError, match=reason):
        tfrewrite.rewrite(graph_def, config, target="lists").save(tmp_path / "out.pb")
    kept = assert_rewrites(graph_def, config, FEEDS, litert=False, target="lists", allow_tensorlist_pass_through=True)
    assert "TensorArrayV3" in legacy_ops(kept.graph_def) and not kept.report.ok


def test_refused_array_leaves_the_others_to_be_lowered():
    graph_def, config = build(lambda x, n: racing(tf.map_fn(tf.sin, x), n), FEEDS[0])
    kept = assert_rewrites(graph_def, config, FEEDS, litert=False, target="lists", allow_tensorlist_pass_through=True)
    assert ops_in(kept.graph_def)["TensorArrayV3"] == 1
