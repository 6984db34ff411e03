"""The grammar of --input_arrays, --input_data_types and --input_shapes."""

from __future__ import annotations

import re
from collections import Counter

from tfrewrite.support.diagnostics import UsageError, suggest
from tfrewrite.support.shapes import Shape

_MAX_DIMENSION = 2**63 - 1
_TYPES = (
    *("FLOAT", "DOUBLE", "HALF", "BFLOAT16", "COMPLEX64", "COMPLEX128", "BOOL", "STRING", "RESOURCE", "VARIANT"),
    *("INT4", "INT8", "INT16", "INT32", "INT64", "UINT4", "UINT8", "UINT16", "UINT32", "UINT64"),
    *("QINT8", "QINT16", "QINT32", "QUINT8", "QUINT16", "FLOAT8_E5M2", "FLOAT8_E4M3FN"),
    *("INT2", "UINT2", "FLOAT8_E4M3FNUZ", "FLOAT8_E4M3B11FNUZ", "FLOAT8_E5M2FNUZ", "FLOAT4_E2M1FN"),
)
_TYPE_ALIASES = {"FLOAT16": "HALF", "FLOAT32": "FLOAT", "FLOAT64": "DOUBLE", "QUANTIZED_UINT8": "UINT8"}


def _unwrap(text: str) -> str:
    """Drops spaces, brackets, and the quotes that a flagfile or cmd.exe leaves in."""
    text = text.strip()
    while len(text) > 1 and text[0] + text[-1] in ("[]", "()", "''", '""') and text[0] not in text[1:-1]:
        text = text[1:-1].strip()
    return text


def split_names(text: str) -> tuple[str, ...]:
    return tuple(name for entry in _unwrap(text).split(",") if (name := _unwrap(entry)))


def parse_names(flag: str, text: str) -> tuple[str, ...]:
    names = split_names(text)
    for name, count in Counter(name.removesuffix(":0") for name in names).items():
        if count > 1:
            raise UsageError(f"--{flag}: '{name}' is repeated.")
    return names


def parse_constants(text: str) -> tuple[tuple[str, str], ...]:
    """Each name with the text of its value, which may be a list in brackets."""
    pairs = [
        entry.partition("=") for entry in re.split(r",(?=[^,\[\]=]+=)", _unwrap(text).rstrip(", ")) if entry.strip()
    ]
    for name, sign, value in pairs:
        if not name.strip() or not value.strip():
            raise UsageError(f"--constant_inputs takes NAME=VALUE, with commas between, and not '{name}{sign}{value}'.")
    parse_names("constant_inputs", ",".join(name for name, _, _ in pairs))
    return tuple((name.strip(" ,"), value.strip().strip("'\"")) for name, _, value in pairs)


def parse_types(text: str) -> tuple[str | None, ...]:
    """Canonical names such as DT_FLOAT. None stands for the graph's own type."""
    text = _unwrap(text)
    return tuple(_parse_type(_unwrap(entry)) for entry in text.split(",")) if text else ()


def _parse_type(entry: str) -> str | None:
    if not entry:
        return None
    name = entry.upper().removeprefix("TF.").removeprefix("DT_").removesuffix("_REF")
    name = _TYPE_ALIASES.get(name, name)
    if name == "INVALID":
        raise UsageError("--input_data_types: DT_INVALID is not a type. Leave the entry empty to use the graph's type.")
    if name not in _TYPES:
        near = suggest(f"DT_{name}", (f"DT_{known}" for known in _TYPES))
        raise UsageError(f"--input_data_types: unknown type '{entry}'.{near}")
    return f"DT_{name}"


def parse_shapes(text: str) -> tuple[Shape, ...]:
    text = text.strip().strip("'\"")
    return tuple(_parse_shape(_unwrap(entry)) for entry in text.split(":")) if text else ()


def _parse_shape(entry: str) -> Shape:
    if entry == "*":
        return None
    if not entry:
        return ()
    return tuple(_parse_dimension(size.strip(), entry) for size in entry.split(",") if size.strip())


def _parse_dimension(size: str, entry: str) -> int | None:
    if size in ("?", "-1", "None"):
        return None
    if not re.fullmatch(r"[0-9]{1,19}", size) or int(size) > _MAX_DIMENSION:
        raise UsageError(
            f"--input_shapes: bad dimension '{size}' in '{entry}'. "
            "Use a whole number or ?, with ',' between dimensions and ':' between arrays."
        )
    return int(size)
