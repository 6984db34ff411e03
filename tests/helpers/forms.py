"""Many small programs in one conversion."""

import inspect

import numpy as np
import tensorflow as tf

import tfrewrite
from tests.helpers import GraphRunner, LiteRunner, convert, trace
from tests.helpers.rule_table import note_comparison


def assert_forms(programs, *feeds, shapes=None, references=None, tolerance=2e-5):
    """Each program takes the inputs that it names. `references` stand in for those that TensorFlow cannot run."""
    names = []

    def everything(chosen):
        def run(**fed):
            calls = {name: each(*(fed[p] for p in inspect.signature(each).parameters)) for name, each in chosen.items()}
            results = [(name, each) for name, made in calls.items() for each in tf.nest.flatten(made)]
            names[:] = [name for name, _ in results]
            return [each for _, each in results]

        return trace(run, feeds[0], shapes)

    reference, reference_config = everything(
        {name: (references or {}).get(name, each) for name, each in programs.items()}
    )
    result = tfrewrite.rewrite(*(traced := everything(programs)))
    original, converted = GraphRunner(reference, reference_config.output_arrays), LiteRunner(convert(result))
    for feed in feeds:
        wanted, answers = original(**feed), converted(**feed)
        for name, old, new in zip(names, reference_config.output_arrays, traced[1].output_arrays, strict=True):
            np.testing.assert_allclose(answers[new], wanted[old], tolerance, tolerance, err_msg=name, strict=True)
    note_comparison(2 * tolerance)
