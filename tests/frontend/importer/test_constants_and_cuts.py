import numpy as np
import pytest
import tensorflow as tf

import tfrewrite
from tests.helpers import LiteRunner, assert_same, floats, ops_in, trace
from tests.helpers.command import assert_refused, run_cli, run_json, save_program
from tfrewrite import GraphImportConfig

FEED = {"x": floats(2), "training": True, "keep_prob": np.float32(1), "gains": floats(2)}
SHAPES = {"gains": [2]}


def program(x, training, keep_prob, gains):
    x = tf.cond(training, lambda: tf.math.special.spence(x), lambda: x * gains)
    return tf.cond(keep_prob < 1, lambda: tf.math.special.spence(x), lambda: x + keep_prob)


@pytest.mark.parametrize("form", ["functional", "frames", "saved"])
def test_constant_inputs_rule_out_their_branches(tmp_path, form):
    specs = {name: tf.TensorSpec(np.shape(value), np.asarray(value).dtype) for name, value in FEED.items()}
    model = (
        save_program(tmp_path / "m", program, **specs)
        if form == "saved"
        else trace(program, FEED, SHAPES, form == "frames")[0]
    )
    result = tfrewrite.rewrite(
        model, GraphImportConfig.from_flags(constant_inputs="training=False,keep_prob=1,gains=[2,3]")
    )
    (y,) = LiteRunner(tfrewrite.to_tflite(result))(x=np.float32([1, 1])).values()
    assert y.tolist() == [3, 4] and [each["name"] for each in result.report.inputs] == ["x"]
    assert form == "saved" or not {"Spence", "StatelessIf", "Switch"} & set(ops_in(result.graph_def))


@pytest.mark.parametrize(
    ("flag", "cause"),
    [
        ("trainig=false", "Did you mean 'training'"),
        ("training=2", "bool[], and '2' is no such value"),
        ("keep_prob=high", "no such value"),
        ("gains=[1,2,3]", "is given [3], and has [2]"),
    ],
)
def test_bad_constant(tmp_path, flag, cause):
    (tmp_path / "m.pb").write_bytes(trace(program, FEED, SHAPES)[0].SerializeToString())
    assert_refused(run_cli(tmp_path / "m.pb", f"--constant_inputs={flag}"), cause)


def test_output_may_be_named_twice():
    config = GraphImportConfig.from_flags(output_arrays="Identity,Identity")
    flatbuffer = tfrewrite.to_tflite(trace(lambda x: -x, {"x": floats(2)})[0], config)
    assert_same(LiteRunner(flatbuffer)(x=floats(2)), {"Identity": -floats(2), "Identity_1": -floats(2)})


def test_cut_drops_the_inputs_and_tables_that_it_makes_dead(tmp_path):
    root = tf.Module()
    root.table = tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(["a"], [0.5]), 0.0)
    serve = tf.function(lambda x, words: {"y": x + 1, "z": root.table.lookup(words)})
    specs = {"x": tf.TensorSpec([2]), "words": tf.TensorSpec([None], tf.string)}
    tf.saved_model.save(root, str(tmp_path / "m"), serve.get_concrete_function(**specs))
    code, report = run_json(tmp_path / "m", "--output_arrays=y", f"--output={tmp_path / 'm.tflite'}")
    assert (code, [each["name"] for each in report["inputs"]]) == (0, ["x"])
    assert b"HashTable" not in (tmp_path / "m.tflite").read_bytes()
