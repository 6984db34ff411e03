"""Ties each rule to a test that runs it. `tests/rules.tsv` is the table: the rule, its test, and that test's tolerance.

A test fails if a rule of its rows does not fire in it, or is held less tightly than the row says. To get the rows for
new rules, run their tests with `TFREWRITE_RULE_ROWS=FILE`.
"""

import os
from pathlib import Path

import pytest

from tfrewrite.passes.repairs import repairer

OWN_CHECK = float("inf")
"""The tolerance of a test that makes its own comparison, as with a float64 reference or a distribution."""

ROWS = [
    (rule, test, float(tolerance))
    for rule, test, tolerance in (
        line.split("\t") for line in (Path(__file__).parents[1] / "rules.tsv").read_text().splitlines()
    )
]
_fired = {}
"""For each rule of this test, the origins of the nodes that it has fired on."""
_held = {}


def note_comparison(tolerance, origins=None):
    """The answers of the rules that fired on these nodes, or on any, were held to this tolerance."""
    for rule, places in _fired.items():
        if origins is None or places & origins:
            _held[rule] = min(tolerance, _held.get(rule, OWN_CHECK))


@pytest.fixture(autouse=True)
def rules_of_the_table_fire(request, monkeypatch):
    def spy(self, rule, node, attempt=repairer._Repairer._try):
        if (added := attempt(self, rule, node)) is not None:
            _fired.setdefault(rule.name, set()).add(node.origin)
        return added

    _fired.clear()
    _held.clear()
    monkeypatch.setattr(repairer._Repairer, "_try", spy)
    yield
    if file := os.environ.get("TFREWRITE_RULE_ROWS"):
        with open(file, "a") as rows:
            rows.writelines(f"{rule}\t{request.node.nodeid}\t{_held.get(rule, OWN_CHECK):g}\n" for rule in _fired)
    for rule, test, tolerance in ROWS:
        if test == request.node.nodeid:
            assert rule in _fired and _held.get(rule, OWN_CHECK) <= tolerance * 1.001, f"rules.tsv, {rule}"
