import pytest

from tests.helpers import ROOT
from tests.helpers.rule_table import ROWS
from tfrewrite.targets.common.target import LITERT_RULES

pytestmark = pytest.mark.quick


def test_every_rule_has_a_row():
    assert sorted(rule for rule, _, _ in ROWS) == sorted(rule.name for rule in LITERT_RULES)


def test_every_row_names_a_test():
    places = {tuple(test.partition("[")[0].split("::")) for _, test, _ in ROWS}
    assert [name for file, name in places if f"def {name}(" not in (ROOT / file).read_text()] == []
