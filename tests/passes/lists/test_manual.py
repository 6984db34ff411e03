"""Holds docs/lists.md against the code."""

import re

import tensorflow as tf

from tests.helpers import ROOT
from tfrewrite.ir.analysis.contents import SET_ROWS
from tfrewrite.passes.lists import carriers
from tfrewrite.passes.lists.rules import LIST_OPS


def table(heading):
    """The names in each row's first cell, and its second cell."""
    section = (ROOT / "docs" / "lists.md").read_text().split(f"## {heading}\n")[1].split("\n## ")[0]
    rows = (line.split("|")[1:3] for line in section.splitlines() if line.startswith("| `"))
    return {name: second.strip() for first, second in rows for name in re.findall(r"`(\w+)`", first)}


def test_op_table_names_exactly_the_ops_with_a_rule():
    assert set(table("Ops")) == LIST_OPS - {SET_ROWS}


def test_every_list_op_of_tensorflow_has_a_rule():
    assert {op for op in dir(tf.raw_ops) if "TensorList" in op} <= LIST_OPS


def test_carriers():
    documented = {tf.as_dtype(name): tf.as_dtype(carrier) for name, carrier in table("Element types").items()}
    assert documented == {dtype: carriers.carrier(dtype) for dtype in carriers._ROUTES}
