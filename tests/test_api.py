import subprocess
import sys

import keras
import pytest
import tensorflow as tf

import tfrewrite
from tests.helpers import ROOT, TESTDATA, LiteRunner, assert_same, convert, floats, run_cli, trace


def test_import_is_light():
    code = (
        "import sys, tfrewrite; from absl import flags; tfrewrite.GraphImportConfig.from_flags(input_arrays='x');"
        "assert 'tensorflow' not in sys.modules and 'input_arrays' not in flags.FLAGS"
    )
    assert subprocess.run([sys.executable, "-c", code], cwd=ROOT).returncode == 0


def test_graph_def_is_not_changed():
    graph_def, config = trace(lambda x: tf.scan(tf.add, x), {"x": floats(2, 2)})
    before = graph_def.SerializeToString(deterministic=True)
    assert tfrewrite.rewrite(graph_def, config, target="lists").report.rewritten["TensorListStack"] == 1
    assert graph_def.SerializeToString(deterministic=True) == before


def test_concrete_function_with_a_variable():
    weight = tf.Variable(3.0)
    function = tf.function(lambda x: {"y": tf.scan(tf.add, x) * weight}).get_concrete_function(
        tf.TensorSpec([None, None])
    )
    x = floats(3, 2)
    assert_same(LiteRunner(convert(tfrewrite.rewrite(function)))(x=x), function(tf.constant(x)))


@pytest.mark.slow
def test_keras_model():
    x = keras.Input((None, 3), name="x")
    model = keras.Model(x, keras.layers.Bidirectional(keras.layers.GRU(2))(x))
    runner = LiteRunner(convert(tfrewrite.rewrite(model)))
    for x in (floats(2, 4, 3), floats(1, 1, 3)):
        assert_same(runner(x=x), {"output_0": model(x)})


def test_twin_signatures_count_once():
    assert tfrewrite.rewrite(TESTDATA / "lstm", target="lists").report.rewritten["TensorListStack"] == 1


def test_check_sees_the_model_as_it_is():
    report = tfrewrite.check(TESTDATA / "lstm", target="lists")
    assert not report.ok
    assert {"op": "TensorListStack", "count": 1}.items() <= report.unsupported[-1].items()


@pytest.mark.parametrize(
    ("call", "error", "cause"),
    [
        (lambda: tfrewrite.rewrite(3), tfrewrite.UsageError, "not int"),
        (lambda: tfrewrite.rewrite("no/such/model"), tfrewrite.ModelError, "Cannot read"),
        (lambda: tfrewrite.rewrite(TESTDATA / "lstm", "x"), tfrewrite.UsageError, "GraphImportConfig"),
        (lambda: tfrewrite.rewrite(TESTDATA / "lstm", targte="lists"), tfrewrite.UsageError, "mean 'target'"),
        (lambda: tfrewrite.check(TESTDATA / "lstm", target="onnx"), tfrewrite.UsageError, "Unknown target"),
    ],
)
def test_errors_name_their_cause(call, error, cause):
    with pytest.raises(error, match=cause):
        call()


def test_switches_are_read_and_not_just_tested_for_truth():
    def graph(value):
        return tfrewrite.rewrite(TESTDATA / "running_sum.pbtxt", optimize_loops=value).graph_def

    assert graph("no") == graph(0) == graph(False) != graph(True)
    assert not tfrewrite.GraphImportConfig.from_flags(prune_unused_nodes="false").prune_unused_nodes
    with pytest.raises(tfrewrite.UsageError, match="True or False"):
        graph("perhaps")


def test_version():
    assert run_cli("--version").out == f"tfrewrite {tfrewrite.__version__}\n" and tfrewrite.__version__[0].isdigit()
