"""The flags. They live in a private FlagValues, so that they collide with no host program's."""

from __future__ import annotations

import re
import textwrap
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

from absl import flags

from tfrewrite.cli import flagfiles
from tfrewrite.support.config.import_config import GraphImportConfig
from tfrewrite.support.config.options import QUANTIZATIONS, TARGETS, Options, read_supported_ops
from tfrewrite.support.diagnostics import UsageError, suggest

_USAGE = """\
usage: tfrewrite MODEL --output=PATH [flags]   rewrite, check the result, write it
       tfrewrite MODEL [flags]                 the same, but write nothing
       tfrewrite --check MODEL...              check models as they are; a folder is searched for models

MODEL is a SavedModel, a binary or text GraphDef, or a .keras or .h5 file. A switch is turned off as --noNAME.
--flagfile=FILE reads more flags, one a line.
Exit codes: 0 ok, 1 unsupported or incomplete, 2 bad flags or model, 3 mismatch, 4 a bug in tfrewrite."""

_MODEL_FLAGS = ("graph_def_file", "saved_model_dir", "keras_model_file")
_REPORTS = ("text", "json", "junit", "markdown")
_REPEATABLE = ("verify_inputs", "allow_ops")
_DEFAULTS: dict[str, Any] = {
    **{field.name: field.default for kind in (GraphImportConfig, Options) for field in fields(kind)},
    **{"check": False, "verbose": False, "help": False, "version": False, "report": "text", "jobs": "1"},
    **{"repair_ops": True, "verify": True, "time_limit": str(Options.time_limit)},
}
_HELP = {
    "Files": {
        "output": "Where to write: *.tflite for the flatbuffer, *.pb or *.pbtxt for a GraphDef, else a SavedModel.",
        "output_file": "The same as --output, as in tflite_convert.",
        **dict.fromkeys(_MODEL_FLAGS, "The same as MODEL, as in tflite_convert."),
    },
    "Import": {
        "input_arrays": "Nodes, tensors or signature inputs, with commas. The graph is cut at any that is no input.",
        "input_data_types": "One type for each input, such as DT_FLOAT or float32. Empty keeps the graph's.",
        "input_shapes": "One shape for each input, as in '?,28,28:*:'. ? is any size, * any rank, empty a scalar.",
        "output_arrays": "What must be computed. By default the signature's outputs, or the nodes that nothing reads.",
        "control_output_arrays": "Nodes that must run.",
        "prune_unused_nodes": "Drop what the outputs do not need.",
        "upgrade_legacy": "Raise Enter, Switch and Merge to While and If.",
        "restrict_functionalization_to_tpu_nodes": "Raise only control flow that is marked _tpu_replicate.",
        "convert_legacy_fed_inputs": "LegacyFedInput nodes become Placeholders.",
        "graph_as_function": "_Arg and _Retval nodes are the inputs and outputs.",
        "graph_func_name": "The signature key that a GraphDef gets.",
        "enable_shape_inference": "Infer shapes and record them. Off, only the declared ones are used.",
        "saved_model_tag_set": "The MetaGraph's tags, with commas. By default the only MetaGraph, or serve.",
        "saved_model_signature_key": "Work on this signature only. By default on all.",
    },
    "Rewrite": {
        "enable_dynamic_update_slice": "Write rows with XlaDynamicUpdateSlice. Off, with Slice and ConcatV2.",
        "default_to_single_batch": "Pin each input's unknown first dimension to 1.",
        "allow_tensorlist_pass_through": "Keep a list that cannot be lowered, and write the model all the same.",
        "keep_lstm_fusion": "Let the converter fuse Keras 2 LSTMs. The fused op keeps state and clips cells.",
        "optimize_loops": "Restructure loops so that the converted model runs in linear time.",
        "narrow_float64": "Compute in float32 between float64 inputs and outputs. This loses precision.",
        "repair_ops": "Replace other ops that block conversion or convert wrongly. On when the target is tflite.",
        "quantize": f"Shrink the weights of a .tflite file: {' or '.join(QUANTIZATIONS)}.",
    },
    "Check": {
        "check": "Check the models as they are, without rewriting.",
        "target": f"What the model must suit: {', '.join(TARGETS)}.",
        "supported_ops_file": "Check against this file's op names, one a line, in place of a target.",
        "allow_ops": "Ops that are reported and do not fail the check, with commas.",
        "jobs": "How many models are checked at once.",
        "time_limit": "The seconds that each run of the converter, or of a model, may take.",
        "report": f"The format on standard output: {', '.join(_REPORTS)}.",
        "verbose": "Show every offending node, and TensorFlow's own logs.",
    },
    "Verify": {
        "verify": "Run the original and the result, and compare. On for a .tflite file, and with --verify_inputs.",
        "verify_inputs": "An .npz file of real inputs, keyed by input name. Repeat the flag for more.",
        "rtol": "The relative tolerance. By default 1e-3, and wider with --quantize.",
        "atol": "The absolute tolerance. By default 1e-4, and wider for large outputs and with --quantize.",
        "allow_unsafe_ops": "Load and run a model even if its ops write files, call Python or reach the network.",
    },
    "Other": {"help": "Show this text.", "version": "Show the version."},
}


@dataclass(frozen=True)
class Command:
    models: list[str]
    output: str | None
    config: GraphImportConfig
    keywords: dict[str, Any]
    """The options that were given, as the Python API takes them."""
    options: Options
    jobs: int
    report: str
    check: bool
    verbose: bool
    help: bool
    version: bool


def help_text() -> str:
    lines = [_USAGE]
    for group, entries in _HELP.items():
        lines += ["", f"{group}:"]
        for name, text in entries.items():
            default = _DEFAULTS.get(name)
            lines.append(
                f"  --{'[no]' * (default is True)}{name}" + (f"={default or '...'}" * (not isinstance(default, bool)))
            )
            lines += textwrap.wrap(text, 100, initial_indent=" " * 6, subsequent_indent=" " * 6)
    return "\n".join(lines)


def parse(argv: list[str]) -> Command:
    values = _define()
    try:
        models = values(["tfrewrite", *flagfiles.expand(argv)])[1:]
    except flags.UnrecognizedFlagError as error:
        raise UsageError(f"Unknown flag --{error.flagname}.{suggest(error.flagname, list(values))}") from None
    except flags.Error as error:
        raise UsageError(str(error)) from None
    config = GraphImportConfig.from_flags(
        **{field.name: values[field.name].value for field in fields(GraphImportConfig)}
    )
    keywords = {field.name: values[field.name].value for field in fields(Options) if values[field.name].present}
    models += [values[name].value for name in _MODEL_FLAGS if values[name].value]
    if len({values.output, values.output_file} - {None}) > 1:
        raise UsageError("--output and --output_file differ. Give one.")
    if not re.fullmatch("0*[1-9][0-9]{0,3}", values.jobs.strip()):
        raise UsageError(f"--jobs takes a whole number from 1 to 9999, not '{values.jobs}'.")
    output = values.output_file if values.output is None else values.output
    plain = {name: values[name].value for name in ("report", "check", "verbose", "help", "version")}
    command = Command(models, output, config, keywords, Options.from_keywords(keywords), int(values.jobs), **plain)
    if not values.help and not values.version:
        _validate(command)
    return command


def _define() -> flags.FlagValues:
    values = flags.FlagValues()
    values.set_gnu_getopt()
    for entries in _HELP.values():
        for name, text in entries.items():
            default = _DEFAULTS.get(name)
            if isinstance(default, bool):
                flags.DEFINE_bool(name, default, text, flag_values=values, short_name="h" if name == "help" else None)
            elif name in _REPEATABLE:
                flags.DEFINE_multi_string(name, None, text, flag_values=values)
            else:
                flags.DEFINE_string(name, default if isinstance(default, str) else None, text, flag_values=values)
    return values


def _validate(command: Command) -> None:
    options, output = command.options, command.output
    if command.report not in _REPORTS:
        raise UsageError(f"Unknown report format '{command.report}'. The formats are {', '.join(_REPORTS)}.")
    if not command.models:
        raise UsageError("No model was given. See tfrewrite --help.")
    if output is not None and not output.strip():
        raise UsageError("--output is empty.")
    if command.check and output:
        raise UsageError("--check writes nothing. Drop it, or drop --output.")
    if len(command.models) > 1 and not command.check:
        raise UsageError(f"Only --check takes several models, and {len(command.models)} were given: {command.models}.")
    is_tflite = Path(output or "").suffix.lower() == ".tflite"
    if options.quantize and output and not is_tflite:
        raise UsageError("--quantize is for an --output that ends in .tflite.")
    if is_tflite or options.quantize:
        options.require_converter()
    if options.supported_ops_file is not None:
        read_supported_ops(options.supported_ops_file)
