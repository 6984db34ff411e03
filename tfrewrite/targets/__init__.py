"""What a model must suit. Each module here is one target."""

from __future__ import annotations

import importlib
import pkgutil
from typing import TYPE_CHECKING

from tfrewrite.support.config.options import Options
from tfrewrite.support.diagnostics import UsageError

if TYPE_CHECKING:
    from tfrewrite.targets.common.target import Target


def names() -> list[str]:
    """Found without importing the targets, and so without TensorFlow."""
    return sorted(each.name for each in pkgutil.iter_modules(__path__) if not each.ispkg)


def require_known(name: str) -> None:
    if name not in names():
        raise UsageError(f"Unknown target '{name}'. The targets are {', '.join(names())}.")


def named(name: str) -> Target:
    require_known(name)
    target: Target = importlib.import_module(f"{__name__}.{name}").TARGET
    return target


def target_for(options: Options) -> Target:
    target = named(options.target)
    if options.supported_ops_file:
        from tfrewrite.targets.common.listed_ops import listed_ops_target

        return listed_ops_target(options.supported_ops_file, target)
    return target
