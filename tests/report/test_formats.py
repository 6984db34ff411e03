import json
from xml.etree import ElementTree

import pytest
import tensorflow as tf

from tests.helpers import TESTDATA
from tests.helpers.command import run_cli, run_json, save_program
from tfrewrite.driver import passes
from tfrewrite.report.findings import Findings
from tfrewrite.report.json_format import render_json
from tfrewrite.report.junit import render_junit
from tfrewrite.report.markdown import render_markdown
from tfrewrite.report.text import render_text
from tfrewrite.support.diagnostics import Blocker, Origin
from tfrewrite.support.shapes import TensorType

NASTY = 'a|b <img src=x> ]]> & "q" `c` *d* _e_ [f](g) @h \x1b[2J\n# é\udcff'


@pytest.fixture
def report():
    blocker = Blocker("Zeta", Origin(NASTY, NASTY), NASTY, NASTY, (TensorType("float32", (2,)),))
    return Findings(path=NASTY, status="unsupported", target="tflite", warnings=(NASTY,), blockers=(blocker,))


def test_names_stay_text(report):
    assert json.loads(render_json([report]))["models"][0]["unsupported"][0]["nodes"][0]["name"] == NASTY
    case = ElementTree.fromstring(render_junit([report])).find("testsuite/testcase")
    assert case.get("name").startswith('a|b <img src=x> ]]> & "q"') and "é" in case.find("failure").text
    text = render_text([report])
    assert "\x1b" not in text and len(text.encode().splitlines()) == 4
    markdown = render_markdown([report])
    assert r"a\|b &lt;img src=x&gt; \]\]&gt; &amp;" in markdown and r"\`c\` \*d\* \_e\_ \[f\](g)" in markdown
    assert "<" not in markdown and "@h" not in markdown and "\n# " not in markdown


def test_junit_has_a_case_for_each_model(tmp_path):
    plain = save_program(tmp_path / "m", lambda x: x + 1, x=[2])
    outcome = run_cli("--check", "--target=lists", "--report=junit", plain, TESTDATA / "lstm", "missing")
    suite = ElementTree.fromstring(outcome.out).find("testsuite")
    assert (outcome.code, suite.get("tests"), suite.get("failures"), suite.get("errors")) == (2, "3", "1", "1")
    assert [case[0].tag for case in suite] == ["system-out", "failure", "error"]


def test_markdown_has_a_row_for_each_op():
    outcome = run_cli("--check", "--target=lists", "--report=markdown", TESTDATA / "lstm")
    assert outcome.code == 1 and "| TensorListStack | 1 | " in outcome.out


def test_each_repair_is_listed(tmp_path):
    model = save_program(tmp_path / "m", lambda x: tf.math.atan(x, name="angle"), x=[None])
    flags = (model, "--target=lists", "--repair_ops")
    (repair,) = run_json(*flags)[1]["repairs"]
    assert (repair["op"], repair["name"]) == ("Atan", "angle")
    assert f"repaired: Atan at angle: {repair['action']}" in run_cli(*flags).out


def test_a_bug_is_exit_4_and_writes_nothing(tmp_path, monkeypatch):
    monkeypatch.setattr(passes, "rewrite", lambda *args: 1 / 0)
    outcome = run_cli(TESTDATA / "lstm", f"--output={tmp_path / 'out'}")
    assert (outcome.code, list(tmp_path.iterdir())) == (4, [])
    assert "a bug in tfrewrite" in outcome.err and "Traceback" not in outcome.err


def test_text_shows_the_interface_the_file_and_each_stage(tmp_path):
    model = save_program(tmp_path / "m", lambda x: tf.atan(tf.atan(tf.atan(x))), x=[None, 2])
    outcome = run_cli(model, f"--output={tmp_path / 'm.tflite'}")
    lines = [line.strip() for line in outcome.out.splitlines()]
    assert lines[1:3] == ["inputs: x float32[?,2]", "outputs: y float32[?,2]"]
    assert [line.partition(":")[0] for line in lines[3:]] == ["rewritten", "repaired", "runs in", "verified", "written"]
    assert "and 2 more" in lines[4] and lines[-1].endswith(f"({(tmp_path / 'm.tflite').stat().st_size / 1000:.1f} kB)")
    assert "] converting\n" in outcome.err and "] running the result in LiteRT\n" in outcome.err
