"""What holds for the passes together."""

import os
import re
import subprocess
import sys

import pytest
import tensorflow as tf

import tfrewrite
from tests.helpers import ROOT, TESTDATA, GraphRunner, floats, run_cli, trace

MODELS = {"lstm": "out", "keras2_lstm": "out", "frozen_gru.pb": "out.pb", "running_sum.pbtxt": "out.pbtxt"}
FLAGS = ["--target=lists", "--repair_ops"]


def files_in(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.slow
def test_same_input_gives_the_same_bytes_in_another_process(tmp_path):
    def commands(side):
        pairs = [*MODELS.items(), ("lstm", "frozen.pb"), ("frozen_gru.pb", "wrapped")]
        return [[str(TESTDATA / model), f"--output={tmp_path / side / model / name}", *FLAGS] for model, name in pairs]

    assert all(run_cli(*command).code == 0 for command in commands("here"))
    code = f"from tfrewrite.cli.main import main; assert not any(map(main, {commands('there')}))"
    subprocess.run([sys.executable, "-c", code], env={**os.environ, "PYTHONHASHSEED": "1"}, cwd=ROOT, check=True)
    assert files_in(tmp_path / "here") == files_in(tmp_path / "there")


@pytest.mark.parametrize("flags", [[], ["--default_to_single_batch"]], ids=["dynamic", "pinned"])
@pytest.mark.parametrize("model", MODELS)
def test_rewriting_a_result_changes_nothing(model, flags, tmp_path):
    once, twice = (tmp_path / side / MODELS[model] for side in ("once", "twice"))
    assert run_cli(TESTDATA / model, f"--output={once}", *FLAGS, *flags).code == 0
    assert run_cli(once, f"--output={twice}", *FLAGS, *flags).code == 0
    assert files_in(once.parent) == files_in(twice.parent)


@pytest.mark.slow
def test_chain_far_longer_than_the_recursion_limit():
    """benchmarks/rewriter.py takes it to 100,000 nodes."""
    graph_def, _ = trace(lambda x: tf.scan(tf.add, x), {"x": floats(2)})
    last = "Identity"
    for index in range(5000):
        node = graph_def.node.add(name=f"n{index}", op="Neg", input=[last])
        node.attr["T"].type, last = tf.float32.as_datatype_enum, node.name
    graph_def.node.reverse()
    result = tfrewrite.rewrite(
        graph_def, tfrewrite.GraphImportConfig.from_flags(output_arrays=last), optimize_loops=False
    )
    assert sum(node.op == "Neg" for node in result.graph_def.node) == 5000
    head = tf.compat.v1.graph_util.extract_sub_graph(result.graph_def, ["n0"])
    assert GraphRunner(head, ["n0"])(x=[1, 2])["n0"].tolist() == [-1, -3]


def test_each_pass_is_timed_and_dumped(tmp_path):
    outcome = run_cli(TESTDATA / "running_sum.pbtxt", "--target=lists", "--verbose", f"--dump_ir={tmp_path / 'ir'}")
    dumps = {path.stem[3:]: path.read_text() for path in sorted((tmp_path / "ir").iterdir())}
    assert re.findall(r"^pass (\w+): \d+ ms", outcome.err, re.MULTILINE) == list(dumps)[1:]
    assert "TensorListSetItem" in dumps["import"] and "= TensorList" not in dumps["lower_lists"]
