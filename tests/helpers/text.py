"""Holds many small text programs, converted as one model, against TensorFlow."""

import inspect

import numpy as np
import tensorflow as tf

import tfrewrite
from tests.helpers import GraphRunner, LiteRunner, convert, trace
from tfrewrite.verification.text import as_padded, as_strings


def strings(values):
    array = np.array(values, object)
    return np.array([tf.compat.as_bytes(each) for each in array.flat], object).reshape(array.shape)


class TextPrograms:
    """Each program takes the inputs that it names."""

    def __init__(self, programs, example, shapes=None):
        self._names = []

        def everything(**fed):
            made = {name: each(*map(fed.get, inspect.signature(each).parameters)) for name, each in programs.items()}
            results = [(name, x) for name, each in made.items() for x in tf.nest.flatten(each, expand_composites=True)]
            self._names[:] = [name for name, _ in results]
            return [each for _, each in results]

        graph_def, config = trace(everything, example, shapes)
        result = tfrewrite.rewrite(graph_def, config, text_as_bytes=True)
        self._outputs, self.flatbuffer = config.output_arrays, convert(result)
        self.original = GraphRunner(graph_def, self._outputs)
        self._runners = {
            "TensorFlow": GraphRunner(result.graph_def, self._outputs),
            "LiteRT": LiteRunner(self.flatbuffer),
        }

    def check(self, **feed):
        wanted, faults = self.original(**feed), []
        for runtime, runner in self._runners.items():
            answers = runner(**as_bytes(feed))
            for name, output in zip(self._names, self._outputs, strict=True):
                got, expected = np.asarray(answers[output]), wanted[output]
                expected = np.array(expected, object if isinstance(expected, bytes) else None)
                got = as_strings(got) if expected.dtype == object else got
                if got.shape != expected.shape or got.dtype != expected.dtype or not _agree(got, expected):
                    faults.append(f"{name} in {runtime}: {got.tolist()}, not {expected.tolist()}"[:600])
        assert not faults, "\n".join(faults)


def as_bytes(feed):
    return {name: as_padded(value) if np.asarray(value).dtype == object else value for name, value in feed.items()}


def _agree(got, expected):
    return np.array_equal(got, expected, equal_nan=expected.dtype.kind == "f")
