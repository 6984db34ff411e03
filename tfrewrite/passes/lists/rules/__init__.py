"""One rule for each op that takes or makes a list or an optional."""

from tfrewrite.passes.lists.rules import creating, generic, optionals, reading, writing  # noqa: F401
from tfrewrite.passes.lists.rules.registry import RULES, Op

__all__ = ["RULES", "Op"]
