"""The report as the Python API gives it."""

from __future__ import annotations

from typing import Any

from tfrewrite.report.findings import Findings
from tfrewrite.report.json_format import OPTIONAL_KEYS, as_json
from tfrewrite.report.text import render_text


class Report:
    """What a check or a verification found. Its attributes are the keys of a model in the JSON report."""

    __slots__ = ("_findings",)

    def __init__(self, findings: Findings) -> None:
        self._findings = findings

    @property
    def ok(self) -> bool:
        return self._findings.ok

    @property
    def exit_code(self) -> int:
        return self._findings.exit_code

    def to_dict(self) -> dict[str, Any]:
        return as_json(self._findings)

    def __getattr__(self, name: str) -> Any:
        """A key that the JSON report leaves out for this model is None."""
        if name.startswith("_") or (name not in OPTIONAL_KEYS and name not in self.to_dict()):
            raise AttributeError(f"'Report' object has no attribute '{name}'")
        return self.to_dict().get(name)

    def __dir__(self) -> list[str]:
        return sorted({*super().__dir__(), *self.to_dict(), *OPTIONAL_KEYS})

    def __str__(self) -> str:
        return render_text([self._findings])

    def __repr__(self) -> str:
        return f"<Report on {self.path}: {self.status}>"
