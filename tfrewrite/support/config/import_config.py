"""Which part of a model is meant, and what is known about its inputs."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any, Unpack

from tfrewrite.support.config import grammar, user_functions
from tfrewrite.support.config.flag_fields import Parser, flag, parse_all, switch, text
from tfrewrite.support.config.keywords import ImportKeywords
from tfrewrite.support.diagnostics import UsageError
from tfrewrite.support.shapes import Shape, format_shape


@dataclass(frozen=True)
class InputArray:
    """A dtype or shape of None leaves the graph's own."""

    name: str
    dtype: str | None = None
    shape: Shape = None

    def __str__(self) -> str:
        return f"{self.name}: {self.dtype or 'type from the graph'} {format_shape(self.shape)}"


def _flag(help: str, parse: Parser, default: Any = ()) -> Any:
    return flag("Import", help, parse, default)


def _names(name: str, value: Any) -> tuple[str, ...]:
    return grammar.parse_names(name, text(name, value))


@dataclass(frozen=True, kw_only=True)
class GraphImportConfig:
    """The import flags, parsed. Build one with `from_flags`."""

    input_arrays: tuple[str, ...] = _flag(
        "Nodes, tensors or signature inputs, with commas. The graph is cut at any that is no input.", _names
    )
    input_data_types: tuple[str | None, ...] = _flag(
        "One type for each input, such as DT_FLOAT or float32. Empty keeps the graph's.",
        lambda name, value: grammar.parse_types(text(name, value)),
    )
    input_shapes: tuple[Shape, ...] = _flag(
        "One shape for each input, as in '?,28,28:*:'. ? is any size, * any rank, empty a scalar.",
        lambda name, value: grammar.parse_shapes(text(name, value)),
    )
    constant_inputs: tuple[tuple[str, str], ...] = _flag(
        "Inputs or tensors that become constants, as in training=false,rate=16000.",
        lambda name, value: grammar.parse_constants(text(name, value)),
    )
    output_arrays: tuple[str, ...] = _flag(
        "What must be computed. By default the signature's outputs, or the nodes that nothing reads.",
        lambda name, value: grammar.split_names(text(name, value)),
    )
    control_output_arrays: tuple[str, ...] = _flag("Nodes that must run.", _names)
    prune_unused_nodes: bool = switch("Import", "Drop what the outputs do not need.", True)
    upgrade_legacy: bool = switch("Import", "Raise Enter, Switch and Merge to While and If.", True)
    restrict_functionalization_to_tpu_nodes: bool = switch(
        "Import", "Raise only control flow that is marked _tpu_replicate."
    )
    convert_legacy_fed_inputs: bool = switch("Import", "LegacyFedInput nodes become Placeholders.")
    graph_as_function: bool = switch("Import", "_Arg and _Retval nodes are the inputs and outputs.")
    graph_func_name: str = _flag("The signature key that a GraphDef gets.", text, "serving_default")
    enable_shape_inference: bool = switch(
        "Import", "Infer shapes and record them. Off, only the declared ones are used.", True
    )
    saved_model_tag_set: tuple[str, ...] = _flag(
        "The MetaGraph's tags, with commas. By default the only MetaGraph, or serve.", _names
    )
    saved_model_signature_key: str | None = _flag(
        "Work on these signatures only, with commas. By default on all.", text, None
    )
    example_features: bool = switch("Import", "An input of serialized tf.Examples becomes one input for each feature.")
    custom_objects: Any = flag(
        "Import",
        "A .py file or a module that defines a Keras model's own layers and functions.",
        user_functions.parse_objects,
        None,
    )
    trust_keras_code: bool = switch("Import", "Load a Keras file's Lambda layers, which run the file's own code.")

    def __post_init__(self) -> None:
        if not self.graph_func_name:
            raise UsageError("--graph_func_name is empty.")
        if self.input_arrays:
            self._inputs_named(self.input_arrays)

    @classmethod
    def from_flags(cls, **flags: Unpack[ImportKeywords]) -> GraphImportConfig:
        """Takes each import flag by its name, with the text that the command line takes."""
        return cls(**parse_all(cls, flags, "import flag"))

    def _inputs_named(self, names: Sequence[str]) -> list[InputArray]:
        """Pairs the types and shapes with --input_arrays, or with the model's inputs where that is empty."""
        types = self.input_data_types
        if len(types) == len(names) + 1 and types[-1] is None:  # a trailing comma
            types = types[:-1]
        for name, entries in (("input_data_types", types), ("input_shapes", self.input_shapes)):
            if entries and len(entries) != len(names):
                raise UsageError(
                    f"--{name} has {len(entries)} {'entry' if len(entries) == 1 else 'entries'} for {len(names)} "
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
                value = ":".join(map(format_shape, value))
            elif field.name == "constant_inputs":
                value = ",".join(map("=".join, value))
            elif isinstance(value, tuple | dict):
                value = ",".join(entry or "" for entry in value)
            lines.append(f"  {field.name}: {'(default)' if value in ('', None) else value}")
        return "\n".join(lines)


def input_arrays(config: GraphImportConfig, defaults: Sequence[str]) -> list[InputArray]:
    return config._inputs_named(config.input_arrays or defaults)
