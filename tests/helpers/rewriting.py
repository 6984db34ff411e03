import os
import zlib
from collections import Counter

import numpy as np
import pytest
import tensorflow as tf
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

import tfrewrite
from tests.helpers.rule_table import note_comparison
from tests.helpers.running import GraphRunner, LiteRunner, convert

MAX_REWRITTEN_TWICE = int(os.environ.get("TFREWRITE_REWRITTEN_TWICE", "400"))
"""A larger result only repeats the nodes of the small ones. CONTRIBUTING.md has the long mode."""


def floats(*shape):
    return np.random.default_rng(zlib.crc32(repr(shape).encode())).normal(size=shape).astype(np.float32)


def ints(value):
    return np.array(value, np.int32)


def ops_in(graph_def):
    nodes = [*graph_def.node, *(node for function in graph_def.library.function for node in function.node_def)]
    return Counter(node.op for node in nodes)


def trace(program, feed, shapes=None, lowered=False):
    """A GraphDef whose inputs are named as in `feed`, and its config. Every dimension is unknown unless in `shapes`."""
    specs = [
        tf.TensorSpec((shapes or {}).get(name, [None] * np.ndim(value)), tf.as_dtype(np.asarray(value).dtype), name)
        for name, value in feed.items()
    ]
    function = tf.function(lambda *args: program(**dict(zip(feed, args))), autograph=False).get_concrete_function(
        *specs
    )
    if lowered:  # to Enter, Switch and Merge, as freezing does by default
        function = convert_variables_to_constants_v2(function)
    outputs = ",".join(tensor.op.name for tensor in function.outputs)
    config = tfrewrite.GraphImportConfig.from_flags(input_arrays=",".join(feed), output_arrays=outputs)
    return function.graph.as_graph_def(add_shapes=True), config


def assert_same(got, wanted, rtol=1e-5, atol=1e-5):
    assert got.keys() == wanted.keys()
    for name in wanted:
        actual, expected = np.asarray(got[name]), np.asarray(wanted[name])
        assert actual.shape == expected.shape, name
        if expected.dtype.kind in "fc":
            np.testing.assert_allclose(actual, expected, rtol=rtol, atol=atol, err_msg=name)
        elif expected.dtype.kind in "OS":
            assert actual.tolist() == expected.tolist(), name
        else:
            np.testing.assert_array_equal(actual, expected, err_msg=name)


def assert_rewrites(
    graph_def, config, feeds, litert=True, rtol=1e-5, atol=1e-5, result=None, errors=None, twice=True, **options
):
    """The result answers as the original does, and a second rewrite changes nothing. Returns the result.

    `errors` has tighter bounds for single outputs.
    """
    result = result or tfrewrite.rewrite(graph_def, config, **options)
    original = GraphRunner(graph_def, config.output_arrays)
    runners = [GraphRunner(result.graph_def, config.output_arrays), *([LiteRunner(convert(result))] if litert else [])]
    for feed in feeds:
        wanted = original(**feed)
        for runner in runners:
            answers = runner(**feed)
            assert_same(answers, wanted, rtol, atol)
            for name, error in (errors or {}).items():  # half each, since the two tolerances add up
                assert_same({name: answers[name]}, {name: wanted[name]}, error / 2, error / 2)
    note_comparison(rtol + atol)
    if twice and ops_in(result.graph_def).total() < MAX_REWRITTEN_TWICE:
        again = tfrewrite.rewrite(result.graph_def, config, **options).graph_def
        is_same = again == result.graph_def  # pytest would take minutes to show where two protos differ
        assert is_same, f"a second rewrite adds {ops_in(again) - ops_in(result.graph_def)}"
    return result


def assert_lowers(program, *feeds, shapes=None, **options):
    """`assert_rewrites` for a function that has lists, none of which may remain."""
    graph_def, config = trace(program, feeds[0], shapes)
    assert _list_ops(graph_def)
    result = assert_rewrites(graph_def, config, feeds, **options)
    assert not _list_ops(result.graph_def)
    return result


def assert_fails_alike(program, good, *bad_feeds, shapes=None, **options):
    """The original rejects each bad feed, and so does the result, in TensorFlow and in LiteRT."""
    graph_def, config = trace(program, good, shapes)
    result = assert_lowers(program, good, shapes=shapes, litert=False, **options)
    flatbuffer = convert(result)
    assert_same(LiteRunner(flatbuffer)(**good), GraphRunner(graph_def, config.output_arrays)(**good))
    for feed in bad_feeds:
        for each in (graph_def, result.graph_def):
            with pytest.raises(tf.errors.OpError):
                GraphRunner(each, config.output_arrays)(**feed)
        with pytest.raises(RuntimeError):
            LiteRunner(flatbuffer)(**feed)


def _list_ops(graph_def):
    return [op for op in ops_in(graph_def) if "TensorList" in op or op.startswith(("Optional", "TensorArray"))]
