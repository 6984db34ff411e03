"""The flags that only tflite_convert has, and what each means in this tool's own terms."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from tfrewrite.support.config import grammar
from tfrewrite.support.config.flag_fields import flag, flags_of, parse_all, switch, text
from tfrewrite.support.config.options import Options, interface_type
from tfrewrite.support.config.quantization import StatedRanges
from tfrewrite.support.diagnostics import UsageError

_GROUP = "As in tflite_convert"
_IDLE = "Has no effect."
_OP_SETS: dict[str, dict[str, str]] = {
    "TFLITE_BUILTINS": {},
    "SELECT_TF_OPS": {"target": "flex"},
    "TFLITE_BUILTINS_INT8": {"quantize": "int8"},
    "EXPERIMENTAL_TFLITE_BUILTINS_ACTIVATIONS_INT16_WEIGHTS_INT8": {"quantize": "int16x8"},
}
_INSTEAD = {
    "enable_v1_converter": "every kind of model takes every flag",
    "experimental_new_converter": "there is only one converter",
    "experimental_new_quantizer": "--quantize chooses how to quantize",
    "drop_control_dependency": "the converter drops those that order nothing",
    "reorder_across_fake_quant": "the converter no longer reads it",
    "change_concat_input_ranges": "the converter no longer reads it",
    "custom_opdefs": "a custom op's definition is taken from the model",
    "dump_graphviz_dir": "--report=html draws the graph, and --dump_ir writes it after each pass",
    "dump_graphviz_video": "--dump_ir writes the graph after each pass",
    "conversion_summary_dir": "--report=html sums the conversion up",
}
_OLDER_NAMES = {
    **{name: f"{name}s" for name in ("input_array", "output_array", "input_shape", "input_data_type", "mean_value")},
    **dict.fromkeys(("std_dev_value", "std_value", "std_values"), "std_dev_values"),
    "input_file": "graph_def_file",
    "savedmodel_directory": "saved_model_dir",
}
_LEFTOVERS = {
    **dict.fromkeys(("input_format", "input_type", "input_types", "v"), True),
    **dict.fromkeys(("allow_nonascii_arrays", "allow_nonexistent_arrays", "drop_fake_quant", "logtostderr"), False),
    **dict.fromkeys(("allow_nudging_weights_to_use_fast_gemm_kernel", "alsologtostderr"), False),
}
"""TOCO's flags, which tflite_convert passes over in silence. True for one that takes a value."""
_TAKE_A_WORD = ("--experimental_new_converter", "--experimental_new_quantizer", "--allow_custom_ops")
"""Switches that may have `true` or `false` as the next argument."""


def _real(name: str, value: Any) -> float:
    with contextlib.suppress(TypeError, ValueError):
        if math.isfinite(parsed := float(value)):
            return parsed
    raise UsageError(f"--{name} takes numbers, not {value!r}.")


def _reals(name: str, value: Any) -> tuple[float, ...]:
    entries = grammar.split_names(value) if isinstance(value, str) else value
    return tuple(_real(name, entry) for entry in (entries if isinstance(entries, Iterable) else [entries]))


@dataclass(frozen=True, kw_only=True)
class RangeFlags:
    """These are options of the Python API too."""

    inference_type: str = flag(
        _GROUP, "UINT8 or INT8: compute in integers, with the ranges of FakeQuant nodes.", interface_type, "float32"
    )
    mean_values: tuple[float, ...] = flag(
        _GROUP, "For each integer input, with commas: real = (integer - mean) / std_dev.", _reals, ()
    )
    std_dev_values: tuple[float, ...] = flag(_GROUP, "See --mean_values.", _reals, ())
    default_ranges_min: float | None = flag(_GROUP, "The range of a tensor that no FakeQuant node gives one.", _real)
    default_ranges_max: float | None = flag(_GROUP, "See --default_ranges_min.", _real)

    def stated(self, input_type: str) -> StatedRanges | None:
        low, high, types = self.default_ranges_min, self.default_ranges_max, {self.inference_type, input_type}
        if len(self.mean_values) != len(self.std_dev_values) or any(each <= 0 for each in self.std_dev_values):
            raise UsageError(
                "--mean_values and --std_dev_values go together, with one for each input. A deviation is above 0."
            )
        default_range = None if low is None or high is None or low >= high else (low, high)
        if not default_range and (low, high) != (None, None):
            raise UsageError("--default_ranges_min and --default_ranges_max go together, and the first is the smaller.")
        if self.inference_type != "float32" and not self.mean_values:
            raise UsageError(
                f"--inference_type={self.inference_type} needs --mean_values and --std_dev_values. "
                "For a model without FakeQuant nodes, take --quantize=int8 with --calibration_inputs."
            )
        if not self.mean_values or types == {"float32"}:
            return None
        if "int16" in types:
            raise UsageError("--mean_values is for uint8 and int8. For int16, take --quantize=int16x8.")
        return StatedRanges(
            self.inference_type, input_type, tuple(zip(self.mean_values, self.std_dev_values)), default_range
        )


def options_from(keywords: Mapping[str, Any]) -> Options:
    """Parses the options and the range flags, which no later stage knows by name."""
    names = flags_of(RangeFlags)
    ranges = RangeFlags(**parse_all(RangeFlags, {name: keywords.get(name) for name in names}, "option"))
    parsed = parse_all(Options, {name: value for name, value in keywords.items() if name not in names}, "option")
    stated = ranges.stated(parsed.get("inference_input_type", ranges.inference_type))
    return Options(**parsed, stated_ranges=stated)


@dataclass(frozen=True, kw_only=True)
class ConverterFlags:
    target_ops: str | None = flag(
        _GROUP, "SELECT_TF_OPS is --target=flex, and TFLITE_BUILTINS_INT8 is --quantize=int8.", text
    )
    post_training_quantize: bool = switch(_GROUP, "The same as --quantize=dynamic_range.")
    quantize_weights: bool = switch(_GROUP, "The same as --post_training_quantize.")
    quantize_to_float16: bool = switch(_GROUP, "With --post_training_quantize, the same as --quantize=float16.")
    output_format: str = flag(_GROUP, "Only TFLITE is taken.", text, "TFLITE")
    experimental_select_user_tf_ops: str | None = flag(_GROUP, "Is refused. See --allow_custom_ops.", text)
    enable_v1_converter: bool = switch(_GROUP, _IDLE)
    experimental_new_converter: bool = switch(_GROUP, _IDLE)
    experimental_new_quantizer: bool = switch(_GROUP, _IDLE)
    drop_control_dependency: bool = switch(_GROUP, _IDLE)
    reorder_across_fake_quant: bool = switch(_GROUP, _IDLE)
    change_concat_input_ranges: str | None = flag(_GROUP, _IDLE, text)
    custom_opdefs: str | None = flag(_GROUP, _IDLE, text)
    dump_graphviz_dir: str | None = flag(_GROUP, _IDLE, text)
    dump_graphviz_video: bool = switch(_GROUP, _IDLE)
    conversion_summary_dir: str | None = flag(_GROUP, _IDLE, text)


def modernized(argv: list[str]) -> tuple[list[str], list[str]]:
    """The arguments in today's spelling, and a warning for each that is dropped."""
    joined: list[str] = []
    for argument in argv:
        last = joined[-1] if joined else ""
        is_word = last in _TAKE_A_WORD and argument.lower() in ("true", "false")
        if is_word or (last.startswith("--") and _LEFTOVERS.get(last[2:])):
            joined[-1] += f"={argument}"
        else:
            joined.append(argument)
    kept, warnings = [], []
    for argument in joined:
        name, equals, value = argument[2:].partition("=") if argument.startswith("--") else ("", "", "")
        if name in _LEFTOVERS:
            warnings.append(f"--{name} has no effect: it was TOCO's, and tflite_convert ignores it too.")
        else:
            kept.append(f"--{_OLDER_NAMES[name]}{equals}{value}" if name in _OLDER_NAMES else argument)
    return kept, warnings


def translate(given: dict[str, Any], options: dict[str, Any]) -> tuple[Options, list[str]]:
    """The options with what the converter's flags add, and warnings. In both mappings None is a flag not given."""
    unused = [name for name in flags_of(ConverterFlags) if name in _INSTEAD and given[name] is not None]
    warnings = [f"--{name} has no effect: {_INSTEAD[name]}." for name in unused]
    _refuse_what_cannot_be_done(given)
    options = dict(options)
    shrinks = given["post_training_quantize"] or given["quantize_weights"]
    if given["quantize_to_float16"] and not shrinks:
        warnings.append("--quantize_to_float16 has no effect without --post_training_quantize.")
    if shrinks and options["inference_type"] and not options["inference_type"].upper().startswith("FLOAT"):
        warnings.append("--post_training_quantize is for a float model, so --inference_type has no effect.")
        options["inference_type"] = None
    if options["mean_values"] and not options["inference_type"] and not options["inference_input_type"]:
        warnings.append("--mean_values has no effect without --inference_input_type or --inference_type.")
    meanings = list(_op_set_meanings(given["target_ops"] or ""))
    if shrinks and not any(name == "quantize" for _, name, _ in meanings):
        meanings.append(
            ("post_training_quantize", "quantize", "float16" if given["quantize_to_float16"] else "dynamic_range")
        )
    for source, name, value in meanings:
        if options[name] not in (None, value):
            raise UsageError(f"--{source} means --{name}={value} here, and not {options[name]}. Drop one of them.")
        options[name] = value
    return options_from(options), warnings


def _refuse_what_cannot_be_done(given: dict[str, Any]) -> None:
    if (given["output_format"] or "TFLITE").upper() != "TFLITE":
        raise UsageError("--output_format takes only TFLITE. To see the graph, pass --report=html.")
    if given["experimental_select_user_tf_ops"]:
        raise UsageError(
            "--experimental_select_user_tf_ops needs the op's kernel, which cannot be loaded here. "
            "Keep the op with --allow_custom_ops, or write it in TensorFlow for --replacements."
        )


def _op_set_meanings(target_ops: str) -> Iterator[tuple[str, str, str]]:
    for op_set in grammar.split_names(target_ops):
        if op_set not in _OP_SETS:
            raise UsageError(
                f"--target_ops takes {', '.join(_OP_SETS)}, not '{op_set}'. To check for StableHLO, see --target."
            )
        yield from (("target_ops", name, value) for name, value in _OP_SETS[op_set].items())
