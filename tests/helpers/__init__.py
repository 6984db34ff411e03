"""Runs a model before and after a rewrite, in TensorFlow and in LiteRT."""

from tests.helpers.command import ROOT, TESTDATA, run_cli
from tests.helpers.rewriting import (
    assert_fails_alike,
    assert_lowers,
    assert_rewrites,
    assert_same,
    floats,
    ints,
    ops_in,
    trace,
)
from tests.helpers.running import GraphRunner, LiteRunner, convert, convert_saved_model, run_saved_model

__all__ = [
    "ROOT",
    "TESTDATA",
    "GraphRunner",
    "LiteRunner",
    "assert_fails_alike",
    "assert_lowers",
    "assert_rewrites",
    "assert_same",
    "convert",
    "convert_saved_model",
    "floats",
    "ints",
    "ops_in",
    "run_cli",
    "run_saved_model",
    "trace",
]
