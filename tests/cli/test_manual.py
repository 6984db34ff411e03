import re
import runpy
import shlex

import pytest

from tests.helpers import ROOT, run_cli
from tfrewrite.support.config.keywords import Keywords

PAGES = {path.name: path.read_text() for path in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]}


@pytest.fixture(autouse=True)
def in_a_clone(tmp_path, monkeypatch):
    for name in ("flags", "testdata"):
        (tmp_path / name).symlink_to(ROOT / name)
    monkeypatch.chdir(tmp_path)


def commands(page):
    """Those that need no model of the reader's own."""
    return re.findall(r"(?:^|/bin/)tfrewrite ((?:testdata/|--check lstm)[^>\n]*)", PAGES[page], re.MULTILINE)


@pytest.mark.parametrize("page", [page for page in PAGES if commands(page)])
@pytest.mark.slow
def test_commands_succeed_in_order(page):
    assert [run_cli(*shlex.split(line)).code for line in commands(page)] == [0] * len(commands(page))


def test_readme_shows_the_real_output():
    shown = re.search(r"```text\n(.*?)```", PAGES["README.md"], re.DOTALL).group(1)
    printed = run_cli(*shlex.split(commands("README.md")[0])).out
    assert [line.partition(":")[0] for line in shown.splitlines()] == [
        x.partition(":")[0] for x in printed.splitlines()
    ]


def test_every_keyword_is_in_the_reference():
    assert [name for name in Keywords.__annotations__ if f"`{name}`" not in PAGES["python.md"]] == []


@pytest.mark.parametrize("page", ["README.md", "python.md"])
def test_python_example_runs(page):
    names = {}
    exec(re.search(r"```python\n(.*?)```", PAGES[page], re.DOTALL).group(1), names)
    assert names["flatbuffer"][4:8] == b"TFL3"


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?:docs/)?((?:recipes/)?[\w.]*)(?:#([\w-]+))?\)", PAGES[page]):
        assert (ROOT / "docs" / target).exists() or (page == "README.md" and (ROOT / target).exists()), target
        headings = re.findall(r"^#+ (.*)", PAGES.get(target or page, ""), re.MULTILINE)
        assert not anchor or anchor in [
            re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings
        ], anchor


@pytest.mark.parametrize("recipe", ["keras_rnn", "tf1_detector", "ocr_ctc"])
@pytest.mark.slow
def test_recipe_runs(recipe):
    """Each ends by comparing LiteRT's answer with TensorFlow's. The one for T5 needs a download."""
    assert "Interpreter" in runpy.run_path(str(ROOT / "docs" / "recipes" / f"{recipe}.py"))


def test_generated_pages_are_current():
    for name, text in runpy.run_path(str(ROOT / "docs" / "generate.py"))["pages"]().items():
        assert PAGES[name] == text, "run docs/generate.py"
