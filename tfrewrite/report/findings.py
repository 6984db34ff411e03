"""What a run found out about one model."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any

from tfrewrite.support.diagnostics import Blocker

_EXIT_CODES = {"ok": 0, "unsupported": 1, "incomplete": 1, "error": 2, "mismatch": 3}
INTERNAL_ERROR = 4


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
    _blockers: list[Blocker] = field(default_factory=list, repr=False)
    _allowed: tuple[str, ...] = field(default=(), repr=False)
    _is_bug: bool = field(default=False, repr=False)

    @property
    def ok(self) -> bool:
        return self.status == "ok"

    @property
    def exit_code(self) -> int:
        return INTERNAL_ERROR if self._is_bug else _EXIT_CODES[self.status]

    @property
    def unsupported(self) -> list[dict[str, Any]]:
        by_op = defaultdict(list)
        for blocker in self._blockers:
            by_op[blocker.op].append(blocker)
        return [
            {
                "op": op,
                "count": len(found),
                "reason": found[0].reason,
                "hint": found[0].hint,
                "allowed": op in self._allowed,
                "nodes": [*map(_node, found)],
            }
            for op, found in sorted(by_op.items())
        ]

    def to_dict(self) -> dict[str, Any]:
        keys = ("path", "status", "target", "inputs", "outputs", "rewritten", "unsupported", "verification", "warnings")
        return {key: getattr(self, key) for key in (*keys, "repairs", "message")}

    def __str__(self) -> str:
        from tfrewrite.report.text import render_text

        return render_text([self])


def _node(blocker: Blocker) -> dict[str, Any]:
    origin = blocker.origin
    return {"name": origin.name, "function": origin.function, "calls": origin.calls, "types": list(blocker.types)}
