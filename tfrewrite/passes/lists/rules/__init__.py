"""One rule for each op that takes or makes a list or an optional."""

from tfrewrite.passes.lists.rules import constructors, generic, optionals, reads, writes  # noqa: F401
from tfrewrite.passes.lists.rules.registry import RULES, Op

LIST_OPS = RULES.ops

__all__ = ["LIST_OPS", "RULES", "Op"]
