"""Everything that is decided before a model is read."""

from __future__ import annotations

import enum
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from tfrewrite import targets
from tfrewrite.frontend.formats.suffixes import Format
from tfrewrite.lite import versions
from tfrewrite.support.capabilities import Capabilities
from tfrewrite.support.config.flag_fields import split_off
from tfrewrite.support.config.import_config import GraphImportConfig
from tfrewrite.support.config.options import Options
from tfrewrite.support.config.quantization import Mode
from tfrewrite.support.diagnostics import UsageError
from tfrewrite.targets.common.target import Target


class Verify(enum.Enum):
    NO = enum.auto()
    IF_POSSIBLE = enum.auto()
    """A verification that cannot decide is a warning."""
    YES = enum.auto()


@dataclass(frozen=True)
class Plan:
    """Build one with `settle`."""

    config: GraphImportConfig
    options: Options
    target: Target
    can: Capabilities
    """The target's, less what the flags rule out."""
    rewrites: bool
    """False for a check of the model as it is."""
    quantization: Mode | None
    verify: Verify
    format: Format | None
    """What is written, if anything."""
    path: Path | None
    """None also for a .tflite file that is wanted only as bytes or as C source."""
    reads: tuple[Path, ...]
    """The files besides the model's own that no output may replace."""

    @property
    def is_integer(self) -> bool:
        return bool(self.quantization and self.quantization.is_integer)

    @property
    def c_files(self) -> list[Path]:
        """The source file and the header of --c_array."""
        return (
            [Path(self.options.c_array), Path(self.options.c_array).with_suffix(".h")] if self.options.c_array else []
        )

    def writing(self, format: Format, path: Path | None) -> Plan:
        return settle(self.config, self.options, self.rewrites, format, path, self.reads)

    def variant(self, config: GraphImportConfig | None = None, **flags: Any) -> Plan:
        """The plan for a rewrite with some flags changed, which leaves no file behind."""
        imports, flags = split_off(GraphImportConfig, flags)
        idle: dict[str, Any] = {"dump_ir": None, "save_failing_inputs": None, "c_array": None, "benchmark": False}
        return settle(replace(config or self.config, **imports), replace(self.options, **idle | flags))


def settle(
    config: GraphImportConfig,
    options: Options,
    rewrites: bool = True,
    format: Format | None = None,
    path: Path | None = None,
    reads: tuple[Path, ...] = (),
) -> Plan:
    """Raises UsageError for flags that contradict each other, the target or the output."""
    target, mode = targets.target_for(options), Mode.STATED_RANGES if options.stated_ranges else options.quantize
    rewrites = rewrites and not options.verify_file
    if options.min_runtime and "DYNAMIC_UPDATE_SLICE" in versions.newer_than(options.min_runtime):
        options = replace(options, enable_dynamic_update_slice=False)
    if options.verify is False:
        verify = Verify.NO
    elif options.verify or options.verify_inputs or options.verify_file or format is Format.TFLITE:
        verify = Verify.YES
    else:
        verify = Verify.IF_POSSIBLE if rewrites and target.runner else Verify.NO
    can = _narrowed(target.can, options, mode)
    reads += (*options.files_read, *([Path(config.custom_objects)] if isinstance(config.custom_objects, str) else ()))
    plan = Plan(config, options, target, can, rewrites, mode, verify, format, path, reads)
    if conflict := next(_conflicts(plan), None):
        raise UsageError(conflict)
    return plan


def _narrowed(can: Capabilities, options: Options, mode: Mode | None) -> Capabilities:
    is_for_device = bool(options.stream_frames or (mode and mode.is_calibrated))
    return replace(
        can,
        loops=can.loops and not options.unroll,
        resizing_loops=can.resizing_loops and can.loops and not options.unroll and not is_for_device,
        many_signatures=can.many_signatures and not is_for_device and mode is not Mode.STATED_RANGES,
        floats=not (mode and mode.is_integer),
        runtime=options.min_runtime,
        too_new=versions.newer_than(options.min_runtime) if options.min_runtime else frozenset(),
    )


def _conflicts(plan: Plan) -> Iterator[str]:
    options = plan.options
    if options.verify_file and plan.format:
        yield "--verify_file writes nothing. Drop it, or drop --output."
    is_about_file = plan.quantization or options.min_runtime or options.benchmark or options.verify_file
    if (plan.format is Format.TFLITE or is_about_file) and not plan.can.tflite:
        able = [name for name in sorted(targets.names()) if targets.named(name).can.tflite]
        yield f"A .tflite file is for --target={' or '.join(able)}, not for {options.target_name}."
    yield from plan.target.conflicts(options, plan.quantization)
    if plan.format not in (None, Format.TFLITE):
        flags = {"quantize": options.quantize, "mean_values": options.stated_ranges, "c_array": options.c_array}
        yield from (f"--{name} is for an output that ends in .tflite." for name, value in flags.items() if value)
    if not plan.rewrites and (options.unroll or options.stream_frames or options.c_array):
        yield "A check takes the model as it is, without --unroll, --stream_frames or --c_array."
    if options.optimize_loops and plan.can.tflite and not plan.can.resizing_loops:
        yield "--optimize_loops makes sizes that change at run time, which no form for a device has. Drop it."
    if options.keep_lstm_fusion and plan.can.resizing_loops != plan.target.can.resizing_loops:
        yield "--keep_lstm_fusion hides the loop that --unroll, --stream_frames and integers need. Drop it."
