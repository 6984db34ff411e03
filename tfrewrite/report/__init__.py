"""What a run found, and its renderings."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from tfrewrite.report.findings import Findings
from tfrewrite.report.html.page import render_html
from tfrewrite.report.json_format import render_json
from tfrewrite.report.junit import render_junit
from tfrewrite.report.markdown import render_markdown
from tfrewrite.report.text import render_text

FORMATS: dict[str, Callable[[Sequence[Findings], bool], str]] = {
    "text": render_text,
    "json": lambda models, verbose: render_json(models),
    "junit": lambda models, verbose: render_junit(models),
    "markdown": render_markdown,
    "html": lambda models, verbose: render_html(models),
}
