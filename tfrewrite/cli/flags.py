"""The flags. They live in a private FlagValues, so that they collide with no host program's."""

from __future__ import annotations

import re
import textwrap
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from absl import flags

from tfrewrite import targets
from tfrewrite.cli import converter_flags, flagfiles
from tfrewrite.cli.converter_flags import ConverterFlags, RangeFlags
from tfrewrite.frontend.formats.suffixes import Format, format_of, misleading_suffix
from tfrewrite.report import FORMATS
from tfrewrite.support.config.flag_fields import flag, flags_of, one_of, parse_all, path, switch, text
from tfrewrite.support.config.import_config import GraphImportConfig
from tfrewrite.support.config.options import Options, read_supported_ops
from tfrewrite.support.diagnostics import UsageError, suggest

_USAGE = """\
usage: tfrewrite MODEL --output=PATH [flags]   rewrite, check the result, write it
       tfrewrite MODEL [flags]                 the same, but write nothing
       tfrewrite --check MODEL...              check models as they are; a folder is searched for models

MODEL is a SavedModel, a GraphDef, a .keras or .h5 file, the model.json of Keras or TensorFlow.js, a checkpoint's
.meta, or a .zip or .tar.gz that holds one.
A switch is turned off as --noNAME. --flagfile=FILE reads more flags, one a line.
Exit codes: 0 ok, 1 unsupported or incomplete, 2 bad flags or model, 3 mismatch, 4 a bug in tfrewrite."""

_GROUPS = ("Files", "Import", "Rewrite", "Device", "Check", "Verify", "As in tflite_convert", "Other")


def _job_count(name: str, value: str) -> int:
    if not re.fullmatch("0*[1-9][0-9]{0,3}", value.strip()):
        raise UsageError(f"--{name} takes a whole number from 1 to 9999, not '{value}'.")
    return int(value)


@dataclass(frozen=True, kw_only=True)
class Command:
    """The flags that only the command has, and the rest of its line."""

    models: list[str]
    config: GraphImportConfig
    options: Options
    warnings: tuple[str, ...] = ()
    flagfiles: tuple[Path, ...] = field(default=(), compare=False)
    draws_graph: bool = False
    format: Format | None = None
    """What is to be written, if anything."""

    output: str | None = flag(
        "Files", "Where to write: *.tflite for the flatbuffer, *.pb or *.pbtxt for a GraphDef, else a SavedModel.", path
    )
    output_file: str | None = flag(
        "Files", "As --output, but a name with any other suffix gets the flatbuffer too.", path
    )
    graph_def_file: str | None = flag("Files", "The same as MODEL, as in tflite_convert.", text)
    saved_model_dir: str | None = flag("Files", "The same as MODEL, as in tflite_convert.", text)
    keras_model_file: str | None = flag("Files", "The same as MODEL, as in tflite_convert.", text)
    check: bool = switch("Check", "Check the models as they are, without rewriting.")
    jobs: int = flag("Check", "How many models are checked at once.", _job_count, 1)
    report: str = flag("Check", f"The format on standard output: {', '.join(FORMATS)}.", one_of(*FORMATS), "text")
    verbose: bool = switch("Check", "Show every offending node, each pass's time, and TensorFlow's own logs.")
    help: bool = switch("Other", "Show this text.")
    version: bool = switch("Other", "Show the version.")


_KINDS = (Command, GraphImportConfig, Options, RangeFlags, ConverterFlags)
_FLAGS = {name: each for kind in _KINDS for name, each in flags_of(kind).items()}


def help_text() -> str:
    lines = [_USAGE]
    for group in _GROUPS:
        lines += ["", f"{group}:"]
        for name, each in _FLAGS.items():
            if each.group == group:
                if each.is_switch:
                    lines.append(f"  --{'' if each.default is False else '[no]'}{name}")
                else:
                    lines.append(f"  --{name}={each.default or '...'}")
                said = each.help.replace("{targets}", ", ".join(targets.names()))
                lines += textwrap.wrap(said, 100, initial_indent=" " * 6, subsequent_indent=" " * 6)
    return "\n".join(lines)


def parse(argv: list[str]) -> Command:
    values, (argv, files) = _define(), flagfiles.expand(argv)
    argv, dropped = converter_flags.modernized(argv)
    try:
        models = values(["tfrewrite", *argv])[1:]
    except flags.UnrecognizedFlagError as error:
        raise UsageError(f"Unknown flag --{error.flagname}.{suggest(error.flagname, list(values))}") from None
    except flags.Error as error:
        raise UsageError(str(error)) from None

    def given(kind: type) -> dict[str, Any]:
        return {name: values[name].value for name in flags_of(kind)}

    options, warnings = converter_flags.translate(given(ConverterFlags), given(Options) | given(RangeFlags))
    config = GraphImportConfig.from_flags(**given(GraphImportConfig))
    command = Command(models=models, config=config, options=options, **parse_all(Command, given(Command), "flag"))
    command = _without_aliases(command)
    format = _format(command, is_converter_line=any(value is not None for value in given(ConverterFlags).values()))
    warnings += filter(None, [misleading_suffix(Path(command.output or ""))] * (format is Format.SAVED_MODEL))
    command = replace(command, format=format, warnings=(*dropped, *warnings), flagfiles=tuple(files))
    if not command.help and not command.version:
        _validate(command)
    return command


def _define() -> flags.FlagValues:
    values = flags.FlagValues()
    values.set_gnu_getopt()
    for name, each in _FLAGS.items():
        if each.is_switch:
            flags.DEFINE_bool(name, None, each.help, flag_values=values, short_name="h" if name == "help" else None)
        elif each.is_repeatable:
            flags.DEFINE_multi_string(name, None, each.help, flag_values=values)
        else:
            flags.DEFINE_string(name, None, each.help, flag_values=values)
    return values


def _without_aliases(command: Command) -> Command:
    if len({command.output, command.output_file} - {None}) > 1:
        raise UsageError("--output and --output_file differ. Give one.")
    named = filter(None, (command.graph_def_file, command.saved_model_dir, command.keras_model_file))
    output = command.output_file if command.output is None else command.output
    return replace(command, models=[*command.models, *named], output=output)


def _format(command: Command, is_converter_line: bool) -> Format | None:
    """tflite_convert writes the flatbuffer under any name. One that looks like a folder's or a GraphDef's is spared."""
    if not command.output:
        return Format.TFLITE if command.options.c_array else None
    output = Path(command.output)
    is_file = command.output_file and not output.is_dir() and (is_converter_line or output.suffix[1:].isalpha())
    return Format.TFLITE if is_file and format_of(output) is Format.SAVED_MODEL else format_of(output)


def _validate(command: Command) -> None:
    options, output = command.options, command.output
    targets.require_known(options.target)
    if not command.models:
        raise UsageError("No model was given. See tfrewrite --help.")
    if output is not None and not output.strip():
        raise UsageError("--output is empty.")
    if command.check and output:
        raise UsageError("--check writes nothing. Drop it, or drop --output.")
    if len(command.models) > 1 and not command.check:
        raise UsageError(f"Only --check takes several models, and {len(command.models)} were given: {command.models}.")
    if options.supported_ops_file is not None:
        read_supported_ops(options.supported_ops_file)
