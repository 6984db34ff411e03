"""Which part of a model is meant, and what is known about its inputs."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any

from tfrewrite.support.config import grammar
from tfrewrite.support.config.grammar import Shape
from tfrewrite.support.diagnostics import UsageError, suggest


@dataclass(frozen=True)
class InputArray:
    """A dtype or shape of None leaves the graph's own."""

    name: str
    dtype: str | None = None
    shape: Shape = None

    def __str__(self) -> str:
        return f"{self.name}: {self.dtype or 'type from the graph'} {grammar.format_shape(self.shape)}"


@dataclass(frozen=True, kw_only=True)
class GraphImportConfig:
    """The import flags, parsed. Build one with `from_flags`."""

    input_arrays: tuple[str, ...] = ()
    input_data_types: tuple[str | None, ...] = ()
    input_shapes: tuple[Shape, ...] = ()
    output_arrays: tuple[str, ...] = ()
    control_output_arrays: tuple[str, ...] = ()
    prune_unused_nodes: bool = True
    upgrade_legacy: bool = True
    restrict_functionalization_to_tpu_nodes: bool = False
    convert_legacy_fed_inputs: bool = False
    graph_as_function: bool = False
    graph_func_name: str = "serving_default"
    enable_shape_inference: bool = True
    saved_model_tag_set: tuple[str, ...] = ()
    saved_model_signature_key: str | None = None

    def __post_init__(self) -> None:
        if not self.graph_func_name:
            raise UsageError("--graph_func_name is empty.")
        if self.input_arrays:
            self._inputs_named(self.input_arrays)

    @classmethod
    def from_flags(cls, **flags: Any) -> GraphImportConfig:
        """Takes each import flag by its name, with the text that the command line takes."""
        known = [field.name for field in fields(cls)]
        parsed = {}
        for flag, value in flags.items():
            if flag not in known:
                raise UsageError(f"Unknown import flag '{flag}'.{suggest(flag, known)}")
            if value is not None:
                parsed[flag] = _parse(flag, value)
        return cls(**parsed)

    def _inputs_named(self, names: Sequence[str]) -> list[InputArray]:
        """Pairs the types and shapes with --input_arrays, or with the model's inputs where that is empty."""
        types = self.input_data_types
        if len(types) == len(names) + 1 and types[-1] is None:  # a trailing comma
            types = types[:-1]
        for flag, entries in (("input_data_types", types), ("input_shapes", self.input_shapes)):
            if entries and len(entries) != len(names):
                raise UsageError(
                    f"--{flag} has {len(entries)} {'entry' if len(entries) == 1 else 'entries'} for {len(names)} "
                    f"input array{'s' * (len(names) != 1)} ({', '.join(names)}). Give one for each, or none."
                )
        unset = (None,) * len(names)
        return [InputArray(*entry) for entry in zip(names, types or unset, self.input_shapes or unset)]

    def __str__(self) -> str:
        lines = ["GraphImportConfig"]
        for field in fields(self):
            value = getattr(self, field.name)
            if field.name == "input_arrays" and value:
                lines += ["  input_arrays:", *(f"    {array}" for array in self._inputs_named(value))]
                continue
            if field.name == "input_shapes":
                value = ":".join(map(grammar.format_shape, value))
            elif isinstance(value, tuple):
                value = ",".join(entry or "" for entry in value)
            lines.append(f"  {field.name}: {'(default)' if value in ('', None) else value}")
        return "\n".join(lines)


def input_arrays(config: GraphImportConfig, defaults: Sequence[str]) -> list[InputArray]:
    return config._inputs_named(config.input_arrays or defaults)


def _parse(flag: str, value: Any) -> Any:
    if isinstance(getattr(GraphImportConfig, flag), bool):
        return bool(value)
    if not isinstance(value, str):
        raise UsageError(f"{flag} takes the text of the flag, not {value!r}.")
    if flag == "input_data_types":
        return grammar.parse_types(value)
    if flag == "input_shapes":
        return grammar.parse_shapes(value)
    if flag.endswith(("_arrays", "_tag_set")):
        return grammar.parse_names(flag, value)
    return value
