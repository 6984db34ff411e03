"""The rewrite, check and verify flags."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tfrewrite.support.config import grammar, text_files, user_functions
from tfrewrite.support.config.flag_fields import flag, listed, number, one_of, path, switch, text
from tfrewrite.support.config.quantization import INTERFACE_TYPES, Mode, StatedRanges
from tfrewrite.support.diagnostics import UsageError

_MAX_SECONDS = 10**7
_LITERT_KERNELS = {(1, 0): (2, 17), (1, 1): (2, 18), (1, 4): (2, 20), (2, 2): (2, 21), (2, 4): (2, 22)}
"""From each release of LiteRT on, the TFLite whose kernels it has at least."""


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


def _frames(name: str, value: Any) -> int:
    if not re.fullmatch("0*[1-9][0-9]{0,4}", str(value).strip()):
        raise UsageError(f"--{name} takes a whole number from 1 to 99999, not {value!r}.")
    return int(value)


def interface_type(name: str, value: Any) -> str:
    """tflite_convert's words and TensorFlow's types will do."""
    word = str(getattr(value, "name", value)).lower().removeprefix("quantized_")
    return str(one_of("float32", "int8", "uint8", "int16")(name, "float32" if word == "float" else word))


def _mode(name: str, value: Any) -> Mode:
    return Mode(one_of(*(each.value for each in Mode if each is not Mode.STATED_RANGES))(name, value))


def _runtime(name: str, value: Any) -> tuple[int, int]:
    """As a version of TFLite. LiteRT began again at 1.0, where TFLite had no release before 1.5."""
    if not (found := re.fullmatch(r"(tflite|litert)?[- ]?v?(\d\d?)\.(\d\d?)(\.\d+)?", str(value).strip().lower())):
        raise UsageError(f"--{name} takes a version such as 2.14 or litert-1.4, not {value!r}.")
    version = int(found[2]), int(found[3])
    if found[1] == "litert" or (not found[1] and (1, 0) <= version < (1, 5)):
        version = max((kernels for first, kernels in _LITERT_KERNELS.items() if first <= version), default=(0, 0))
    if version < (1, 15) or isinstance(value, float):
        raise UsageError(f"--{name} takes text, and a version from TFLite 1.15 or LiteRT 1.0 on, not {value!r}.")
    return version


def _pattern(name: str, value: Any) -> re.Pattern[str]:
    try:
        return re.compile(value if isinstance(value, re.Pattern) else text(name, value))
    except (re.error, RecursionError, OverflowError) as error:
        raise UsageError(f"--{name} takes a regular expression, not {value!r}: {error}.") from None


def _c_path(name: str, value: Any) -> str:
    if not re.fullmatch(r"[\w .+-]+\.(c|cc|cpp)", os.path.basename(file := path(name, value))):
        raise UsageError(f"--{name} takes a plainly named file that ends in .c, .cc or .cpp, not '{file}'.")
    return file


@dataclass(frozen=True, kw_only=True)
class Options:
    """`cli.converter_flags.options_from` parses them."""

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
    text_as_bytes: bool = switch(
        "Rewrite", "Take and give strings as uint8, with a last axis of UTF-8 bytes that is padded with zeros."
    )
    repair_ops: bool | None = switch(
        "Rewrite", "Replace other ops that block conversion or convert wrongly. On when the target is tflite.", None
    )
    replacements: Any = flag(
        "Rewrite", "MODULE:NAME of a mapping from op names to your own TensorFlow functions.", user_functions.parse
    )
    quantize: Mode | None = flag(
        "Rewrite",
        "For a .tflite file. float16, dynamic_range and int4 shrink the weights; int8 and int16x8 compute in integers.",
        _mode,
    )
    keep_float: re.Pattern[str] | None = flag(
        "Rewrite", "Ops whose names match this regular expression are not quantized.", _pattern
    )
    dump_ir: str | None = flag("Rewrite", "A folder in which to write the graph as text after each pass.", path)

    unroll: bool = switch("Device", "Leave no loop or branch. The number of each loop's steps must be known.")
    stream_frames: int | None = flag(
        "Device", "Take this many frames of the sequence in each call, with the states as inputs and outputs.", _frames
    )
    calibration_inputs: tuple[Any, ...] = flag(
        "Device",
        "For int8 and int16x8: an .npz file of real inputs, with the examples along the first axis. Repeatable.",
        listed,
        (),
        True,
    )
    inference_input_type: str = flag(
        "Device", "The type of an integer model's inputs: float32, int8, uint8 or int16.", interface_type, "float32"
    )
    inference_output_type: str = flag("Device", "The same for its outputs.", interface_type, "float32")
    c_array: str | None = flag(
        "Device", "Also write the .tflite file as this .c, .cc or .cpp file, with a header beside it.", _c_path
    )

    target: str = flag("Check", "What the model must suit: {targets}.", text, "tflite")
    supported_ops_file: str | None = flag(
        "Check", "Check against this file's op names, one a line, in place of a target.", path
    )
    min_runtime: tuple[int, int] | None = flag(
        "Check", "The oldest runtime that must run the file: TFLite's version, as 2.14, or litert-1.4.", _runtime
    )
    benchmark: bool = switch("Check", "Time the .tflite file on this machine, and name its costliest ops.")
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
    verify_file: str | None = flag("Verify", "Verify this .tflite file, whoever made it, against the model.", path)
    generate_inputs: bool = switch("Verify", "Run generated inputs too, beside those of --verify_inputs.", True)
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

    allow_custom_ops: bool = switch(
        "As in tflite_convert",
        "Keep each op that has no builtin as a custom op. The result cannot be verified in LiteRT.",
    )
    stated_ranges: StatedRanges | None = None
    """What the range flags of tflite_convert come to."""

    def __post_init__(self) -> None:
        if conflict := next(self._conflicts(), None):
            raise UsageError(conflict)

    def _conflicts(self) -> Iterator[str]:
        is_calibrated = self.quantize and self.quantize.is_calibrated
        if self.verify is False and self.verify_inputs:
            yield "--verify_inputs has no use with --noverify. Drop one of them."
        if self.verify_file and (self.verify is False or self.quantize or self.benchmark or self.text_as_bytes):
            yield "--verify_file has no use with --noverify, --quantize, --benchmark or --text_as_bytes."
        if not self.generate_inputs and not self.verify_inputs:
            yield "--nogenerate_inputs leaves nothing to verify with. Add --verify_inputs=FILE.npz."
        if self.stated_ranges and (is_calibrated or self.stream_frames):
            yield "--mean_values is for a model with no --calibration_inputs or --stream_frames."
        if self.quantize is Mode.INT16X8 and not self.calibration_inputs:
            yield "--quantize=int16x8 needs real inputs for its ranges: --calibration_inputs=FILE.npz."
        if self.keep_float and (not self.quantize or self.stated_ranges):
            yield "--keep_float is for --quantize, and not for --mean_values."
        if self.stated_ranges and self.quantize is Mode.INT4:
            yield "--quantize=int4 has no use with --mean_values. Drop one of them."
        if self.calibration_inputs and not is_calibrated:
            yield "--calibration_inputs is for --quantize=int8 or int16x8."
        for name in ("inference_input_type", "inference_output_type"):
            modes = [mode for mode, types in INTERFACE_TYPES.items() if getattr(self, name) in types]
            if modes and self.quantize not in modes and not (self.stated_ranges and "input" in name):
                yield f"--{name}={getattr(self, name)} is for --quantize={modes[0].value}, with --calibration_inputs."

    @property
    def files_read(self) -> list[Path]:
        """The files that the options name as inputs."""
        replacements = self.replacements.rpartition(":")[0] if isinstance(self.replacements, str) else None
        named = (*self.verify_inputs, *self.calibration_inputs, self.supported_ops_file, self.verify_file, replacements)
        return [Path(each).expanduser() for each in named if each and isinstance(each, str | os.PathLike)]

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
