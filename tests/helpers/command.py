import contextlib
import io
import json
from dataclasses import dataclass
from pathlib import Path

import tensorflow as tf

from tfrewrite.cli.main import main

ROOT = Path(__file__).parents[2]
TESTDATA = ROOT / "testdata"


@dataclass
class Outcome:
    code: int
    out: str
    err: str

    @property
    def report(self):
        """The first model of a JSON report."""
        return json.loads(self.out)["models"][0]


def run_cli(*args):
    """The command line, in this process so that TensorFlow is imported once."""
    out, err = io.StringIO(), io.StringIO()
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        code = main([str(arg) for arg in args])
    return Outcome(code, out.getvalue(), err.getvalue())


def run_json(*args):
    """The exit code, and the first model of the JSON report."""
    outcome = run_cli(*args, "--report=json")
    return outcome.code, outcome.report


def counts(report):
    return {entry["op"]: entry["count"] for entry in report["unsupported"]}


def save_program(folder, program, root=None, **specs):
    """A SavedModel of one function. A spec is a TensorSpec, or the shape of a float32 input."""
    root = root or tf.Module()
    function = tf.function(lambda **inputs: {"y": program(**inputs)}, autograph=False)
    specs = {name: each if isinstance(each, tf.TensorSpec) else tf.TensorSpec(each) for name, each in specs.items()}
    tf.saved_model.save(root, str(folder), signatures=function.get_concrete_function(**specs))
    return folder


def assert_refused(outcome, *phrases):
    """Exit 2, with a short message that names the cause."""
    assert outcome.code == 2, outcome
    assert len(outcome.err.splitlines()) <= 3 and len(outcome.err) < 1000 and "Traceback" not in outcome.err
    for phrase in phrases:
        assert phrase in outcome.err
