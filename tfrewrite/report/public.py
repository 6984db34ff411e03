"""The report as the Python API gives it."""

from __future__ import annotations

from dataclasses import dataclass, field, fields, replace
from typing import Any

from tfrewrite.report.findings import Findings
from tfrewrite.report.json_format import as_json
from tfrewrite.report.text import render_text


@dataclass(kw_only=True)
class Report:
    """The public attributes mirror the keys of the JSON report."""

    path: str
    status: str
    target: str
    inputs: list[dict[str, Any]] = field(default_factory=list)
    outputs: list[dict[str, Any]] = field(default_factory=list)
    rewritten: dict[str, int] = field(default_factory=dict)
    repairs: list[dict[str, Any]] = field(default_factory=list)
    verification: dict[str, Any] | None = None
    warnings: list[str] = field(default_factory=list)
    message: str | None = None
    """Why the status is `incomplete`, `mismatch` or `error`."""
    arena_bytes: int | None = None
    ops_to_register: list[str] | None = None
    states: list[dict[str, Any]] | None = None
    quantization: dict[str, Any] | None = None
    _findings: Findings = field(default=Findings(path="", status="ok", target=""), repr=False)

    @property
    def ok(self) -> bool:
        return self._current.ok

    @property
    def exit_code(self) -> int:
        return self._current.exit_code

    @property
    def unsupported(self) -> list[dict[str, Any]]:
        return list(as_json(self._findings)["unsupported"])

    def to_dict(self) -> dict[str, Any]:
        return {key: getattr(self, key, value) for key, value in as_json(self._findings).items()}

    def __str__(self) -> str:
        return render_text([self._current])

    @property
    def _current(self) -> Findings:
        """A program may have made the report itself, or changed it."""
        return replace(self._findings, path=self.path, status=self.status, target=self.target, message=self.message)


def report_of(findings: Findings) -> Report:
    document = as_json(findings)
    return Report(
        **{each.name: document[each.name] for each in fields(Report) if each.name in document}, _findings=findings
    )
