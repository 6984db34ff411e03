"""The rewrite, check and verify flags."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from tfrewrite.support.config import grammar, text_files, user_functions
from tfrewrite.support.config.declaring import flag, listed, number, one_of, parse_all, path, switch, text
from tfrewrite.support.diagnostics import UsageError

_MAX_SECONDS = 10**7


def _op_name(name: str) -> str:
    """Without the prefixes that the converter's messages give it."""
    return re.sub(r"^(tf\.|Flex(?=[A-Z]))", "", name)


def _op_names(name: str, value: Any) -> tuple[str, ...]:
    return tuple(sorted({_op_name(op) for entry in listed(name, value) for op in grammar.split_names(str(entry))}))


def _seconds(name: str, value: Any) -> float:
    if not 0 < (seconds := number(name, value)) <= _MAX_SECONDS:
        raise UsageError(f"--{name} takes a number of seconds above 0 and up to {_MAX_SECONDS:,}.")
    return seconds


def _npz_path(name: str, value: Any) -> str:
    if not (file := path(name, value)).lower().endswith(".npz"):
        raise UsageError(f"--{name} takes a file that ends in .npz, not '{file}'.")
    return file


@dataclass(frozen=True, kw_only=True)
class Options:
    """Build one with `from_keywords`."""

    enable_dynamic_update_slice: bool = switch(
        "Rewrite", "Write rows with XlaDynamicUpdateSlice. Off, with Slice and ConcatV2.", True
    )
    default_to_single_batch: bool = switch("Rewrite", "Pin each input's unknown first dimension to 1.")
    allow_tensorlist_pass_through: bool = switch(
        "Rewrite", "Keep a list that cannot be lowered, and write the model all the same."
    )
    keep_lstm_fusion: bool = switch(
        "Rewrite", "Let the converter fuse Keras 2 LSTMs. The fused op keeps state and clips cells."
    )
    optimize_loops: bool | None = switch(
        "Rewrite", "Restructure loops to run in linear time. On where the target takes dynamic shapes.", None
    )
    narrow_float64: bool = switch(
        "Rewrite", "Compute in float32 between float64 inputs and outputs. This loses precision."
    )
    repair_ops: bool | None = switch(
        "Rewrite", "Replace other ops that block conversion or convert wrongly. On when the target is tflite.", None
    )
    replacements: Any = flag(
        "Rewrite", "MODULE:NAME of a mapping from op names to your own TensorFlow functions.", user_functions.parse
    )
    quantize: str | None = flag(
        "Rewrite", "Shrink the weights of a .tflite file: dynamic_range or float16.", one_of("dynamic_range", "float16")
    )
    dump_ir: str | None = flag("Rewrite", "A folder in which to write the graph as text after each pass.", path)

    target: str = flag("Check", "What the model must suit: {targets}.", text, "tflite")
    supported_ops_file: str | None = flag(
        "Check", "Check against this file's op names, one a line, in place of a target.", path
    )
    allow_ops: tuple[str, ...] = flag(
        "Check", "Ops that are reported and do not fail the check, with commas.", _op_names, (), is_repeatable=True
    )
    time_limit: float = flag(
        "Check", "The seconds that each run of the converter, or of a model, may take.", _seconds, 600
    )

    verify: bool | None = switch(
        "Verify",
        "Run the original and the result, and compare. On for a rewrite whose target has a runtime here.",
        None,
    )
    verify_inputs: tuple[Any, ...] = flag(
        "Verify", "An .npz file of real inputs, keyed by input name. Repeat the flag for more.", listed, (), True
    )
    save_failing_inputs: str | None = flag(
        "Verify", "After a mismatch, write the inputs that showed it to this .npz file.", _npz_path
    )
    rtol: float | None = flag("Verify", "The relative tolerance. By default 1e-3, and wider with --quantize.", number)
    atol: float | None = flag(
        "Verify", "The absolute tolerance. By default 1e-4 of the output's scale, and wider with --quantize.", number
    )
    allow_unsafe_ops: bool = switch(
        "Verify", "Load and run a model even if its ops write files, call Python or reach the network."
    )

    def __post_init__(self) -> None:
        if self.verify is False and self.verify_inputs:
            raise UsageError("--verify_inputs has no use with --noverify. Drop one of them.")

    @classmethod
    def from_keywords(cls, keywords: Mapping[str, Any]) -> Options:
        return cls(**parse_all(cls, keywords, "option"))

    @property
    def target_name(self) -> str:
        """As the report shows it."""
        return self.supported_ops_file or self.target


def read_supported_ops(file: str) -> frozenset[str]:
    entries = (line.partition("#")[0] for line in text_files.read_lines("supported_ops_file", file))
    names = frozenset(_op_name(name) for entry in entries for name in re.findall(r"[^\s,;\"']+", entry))
    if not names:
        raise UsageError(f"--supported_ops_file: '{file}' names no op.")
    return names
