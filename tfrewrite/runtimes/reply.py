"""What a converter, compiler or runtime says about a model."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tfrewrite.support.diagnostics import Complaint
from tfrewrite.support.isolation import jobs


@dataclass(frozen=True)
class Reply:
    """What one tool said about a model."""

    complaints: tuple[Complaint, ...] = ()
    stopped: str | None = None
    """Why the complaints may not be all."""
    flatbuffer: Path | None = None
    doubt: str | None = None
    """What only a run of the model can settle."""
    warning: str | None = None


def ask(who: str, function: Callable[..., Any], *args: Any, seconds: float) -> Reply:
    """Runs a tool in a child process. Its last reply counts, also if it then crashes."""
    try:
        reply: Reply = jobs.collect(function, *args, seconds=seconds)[-1]
    except jobs.ChildFailed as failure:
        return Reply(failure.values[-1].complaints if failure.values else (), f"{who} {failure}")
    return reply
