"""The rewrite, check and verify flags, as the Python API takes them."""

from __future__ import annotations

import math
import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, fields
from typing import Any

from tfrewrite.support.config import grammar, text_files
from tfrewrite.support.diagnostics import UsageError, suggest

TARGETS = ("tflite", "flex", "xla", "stablehlo", "lists")
QUANTIZATIONS = ("dynamic_range", "float16")
_MAX_SECONDS = 10**7


@dataclass(frozen=True, kw_only=True)
class Options:
    target: str = "tflite"
    enable_dynamic_update_slice: bool = True
    default_to_single_batch: bool = False
    allow_tensorlist_pass_through: bool = False
    keep_lstm_fusion: bool = False
    optimize_loops: bool = True
    narrow_float64: bool = False
    repair_ops: bool | None = None
    """None is on for the tflite target."""
    quantize: str | None = None
    supported_ops_file: str | None = None
    allow_ops: tuple[str, ...] = ()
    verify: bool | None = None
    """None is on for a .tflite file, and where there are `verify_inputs`."""
    verify_inputs: tuple[Any, ...] = ()
    """Paths of .npz files, or mappings from input names to arrays."""
    rtol: float | None = None
    atol: float | None = None
    allow_unsafe_ops: bool = False
    time_limit: float = 600

    @property
    def repairs(self) -> bool:
        return self.target_name == "tflite" if self.repair_ops is None else self.repair_ops

    @property
    def target_name(self) -> str:
        """As the report shows it."""
        return self.supported_ops_file or self.target

    @property
    def converts(self) -> bool:
        """Whether the target is one of the TFLite converter's."""
        return not self.supported_ops_file and self.target in ("tflite", "flex")

    def verifies(self, makes_flatbuffer: bool) -> bool:
        return makes_flatbuffer or bool(self.verify_inputs) if self.verify is None else self.verify

    def require_converter(self) -> None:
        if not self.converts:
            raise UsageError(f"A .tflite file is for --target=tflite or flex, not for {self.target_name}.")

    def __post_init__(self) -> None:
        if self.target not in TARGETS:
            raise UsageError(f"Unknown target '{self.target}'. The targets are {', '.join(TARGETS)}.")
        if self.quantize not in (None, *QUANTIZATIONS):
            raise UsageError(f"--quantize takes {' or '.join(QUANTIZATIONS)}, not '{self.quantize}'.")
        if self.verify is False and self.verify_inputs:
            raise UsageError("--verify_inputs has no use with --noverify. Drop one of them.")
        if not 0 < self.time_limit <= _MAX_SECONDS:
            raise UsageError(f"--time_limit takes a number of seconds above 0 and up to {_MAX_SECONDS:,}.")

    @classmethod
    def from_keywords(cls, keywords: Mapping[str, Any]) -> Options:
        known = [field.name for field in fields(cls)]
        for name in keywords:
            if name not in known:
                raise UsageError(f"Unknown option '{name}'.{suggest(name, known)}")
        given = {name: _parse(name, value) for name, value in keywords.items() if value is not None}
        # Chunked loops have sizes that are known only at run time, which these compilers do not take.
        given.setdefault("optimize_loops", given.get("target") not in ("xla", "stablehlo"))
        return cls(**given)


def read_supported_ops(path: str) -> frozenset[str]:
    entries = (line.partition("#")[0] for line in text_files.read_lines("supported_ops_file", path))
    names = frozenset(_op_name(name) for entry in entries for name in re.findall(r"[^\s,;\"']+", entry))
    if not names:
        raise UsageError(f"--supported_ops_file: '{path}' names no op.")
    return names


def _op_name(name: str) -> str:
    """Without the prefixes that the converter's messages give it."""
    return re.sub(r"^(tf\.|Flex(?=[A-Z]))", "", name)


def _parse(name: str, value: Any) -> Any:
    if name in ("rtol", "atol", "time_limit"):
        return _number(name, value)
    if name == "supported_ops_file":
        if not isinstance(value, str | os.PathLike):
            raise UsageError(f"--supported_ops_file takes a path, not {value!r}.")
        return os.fspath(value)
    if name == "allow_ops":
        entries = [entry for text in _listed(name, value) for entry in grammar.split_names(str(text))]
        return tuple(sorted(set(map(_op_name, entries))))
    return _listed(name, value) if name == "verify_inputs" else value


def _listed(name: str, value: Any) -> tuple[Any, ...]:
    if isinstance(value, str | os.PathLike | Mapping):
        return (value,)
    if not isinstance(value, Iterable):
        raise UsageError(f"--{name} takes one entry or a list, not {value!r}.")
    return tuple(value)


def _number(name: str, value: Any) -> float:
    try:
        number = float(value)
    except (TypeError, ValueError):
        number = math.nan
    if not 0 <= number < math.inf:
        raise UsageError(f"--{name} takes a number that is not negative, not {value!r}.")
    return number
