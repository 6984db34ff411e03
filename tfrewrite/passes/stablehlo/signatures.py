"""The types that a module's `main` takes and returns, read from its text form."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple

import tensorflow as tf

from tfrewrite.support.shapes import Shape

_MAIN = re.compile(r'^\s*func\.func (?:\w+ )?@(?:main|"main")(\(.*)$', re.MULTILINE)
_PIECES = re.compile(r'"(?:[^"\\]|\\.)*"|->|[(<{\[\]}>),]')
_TENSOR = re.compile(r"tensor<(\*x|(?:(?:\d+|\?)x)*)(.*?)(?:, #.*)?>")
_DTYPES = {
    **{f"i{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    **{f"ui{bits}": f"uint{bits}" for bits in (8, 16, 32, 64)},
    **{f"f{bits}": f"float{bits}" for bits in (16, 32, 64)},
    **{"i1": "bool", "bf16": "bfloat16", "complex<f32>": "complex64", "complex<f64>": "complex128"},
}


class Type(NamedTuple):
    text: str

    @property
    def is_token(self) -> bool:
        return self.text in ("!stablehlo.token", "!mhlo.token")

    @property
    def is_tensor(self) -> bool:
        return _TENSOR.fullmatch(self.text) is not None

    @property
    def shape(self) -> Shape:
        found = _TENSOR.fullmatch(self.text)
        if found is None or found.group(1) == "*x":
            return None
        return tuple(None if size == "?" else int(size) for size in found.group(1).split("x")[:-1])

    @property
    def dtype(self) -> tf.DType:
        """None for the quantised and very narrow types, which are left to XLA to check."""
        found = _TENSOR.fullmatch(self.text)
        return tf.as_dtype(_DTYPES[found.group(2)]) if found and found.group(2) in _DTYPES else None


class Signature(NamedTuple):
    args: list[Type]
    results: list[Type]


def signature_of(text: str) -> Signature | None:
    """None if the module has no `main`."""
    found = _MAIN.search(text)
    if found is None:
        return None
    args, *rest = _split(_before_attributes(found.group(1)), "->")
    results = rest[0] if rest else "()"
    return Signature(_types(args), _types(results))


def _types(listed: str) -> list[Type]:
    entries = _split(listed[1:-1], ",") if listed.startswith("(") else [listed]
    return [Type(_before_attributes(re.sub(r"^%\w+: | loc\(.*", "", entry))) for entry in entries if entry]


def _before_attributes(text: str) -> str:
    start = next((piece.start() for piece in _outermost(text) if piece.group() == "{"), len(text))
    return text[:start].strip().removesuffix(" attributes")


def _split(text: str, separator: str) -> list[str]:
    cuts = [piece.span() for piece in _outermost(text) if piece.group() == separator]
    starts, ends = [0, *(end for _, end in cuts)], [*(start for start, _ in cuts), len(text)]
    return [text[start:end].strip() for start, end in zip(starts, ends)]


def _outermost(text: str) -> Iterator[re.Match[str]]:
    """The punctuation that stands in no bracket and no string."""
    depth = 0
    for piece in _PIECES.finditer(text):
        depth -= piece.group() in (")", ">", "}", "]")
        if not depth:
            yield piece
        depth += piece.group() in ("(", "<", "{", "[")
