"""The ops that compute on strings, one topic a file. Importing a topic enters its rules."""

from tfrewrite.passes.text.rules import equality, hashes, joins, letter_case, numbers, regex, splits, substrings, utf8  # noqa: F401
from tfrewrite.passes.text.rules.registry import RULES

__all__ = ["RULES"]
