"""The ops that compute on strings, one topic a file. Importing a topic enters its forms."""

from tfrewrite.passes.text.forms import (
    casing,
    comparing,
    hashing,
    joining,
    numbers,
    replacing,
    slicing,
    splitting,
    utf8,
)
from tfrewrite.passes.text.forms.registry import FORMS

__all__ = ["FORMS", "casing", "comparing", "hashing", "joining", "numbers", "replacing", "slicing", "splitting", "utf8"]
