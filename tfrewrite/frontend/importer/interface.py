"""Finds the inputs and outputs that the config names, cuts the graph there, and applies types and shapes."""

from __future__ import annotations

import itertools
from collections.abc import Iterable

import tensorflow as tf
from tensorflow.core.framework import types_pb2
from tensorflow.core.framework.node_def_pb2 import NodeDef

from tfrewrite.frontend.importer import defaults
from tfrewrite.frontend.importer.constant_inputs import make_constant
from tfrewrite.frontend.importer.example_features import replace_parsers
from tfrewrite.frontend.importer.input_cuts import cut, placeholder_for
from tfrewrite.ir import calls, clones
from tfrewrite.ir.facts import Fact, compatible, refine_shape
from tfrewrite.ir.graph import Node, Value
from tfrewrite.ir.graph_reader import Reader
from tfrewrite.ir.model import Model
from tfrewrite.ir.module import Port, Signature, split_tensor_name, tensor_name
from tfrewrite.passes.legacy.frames import values_in_frames
from tfrewrite.support.config.import_config import GraphImportConfig, InputArray, input_arrays
from tfrewrite.support.diagnostics import ModelError, UsageError, suggest
from tfrewrite.support.shapes import format_shape

_Named = dict[str, Value]


class Binder:
    def __init__(self, reader: Reader, config: GraphImportConfig, single_batch: bool) -> None:
        self._reader = reader
        self._module = reader.module
        self._graph = reader.module.graph
        self._config = config
        self._single_batch = single_batch

    def bind(self, model: Model) -> None:
        self._convert_legacy_nodes()
        found = {
            key: (self._tensors(each.inputs), self._tensors(each.outputs)) for key, each in model.signatures.items()
        }
        for inputs, _ in found.values():
            for value in inputs.values():
                self._module.pin(tensor_name(value), value)
        if self._config.example_features:
            self._take_features(*next(iter(found.values()), ({}, {})))
        if self._config.constant_inputs:
            self._make_constants(found)
        if found and self._keeps_interface(found.values()):
            self._bind_signatures(found, model)
        else:
            key = next(iter(found), self._config.graph_func_name)
            self._module.has_new_interface = model.saved_model is not None
            self._bind_arrays(key, *found.get(key, ({}, {})))

    def _take_features(self, inputs: _Named, outputs: _Named) -> None:
        """For the first signature, too."""
        self._module.has_lost_inputs, self._module.public_functions = True, frozenset()
        pinned = self._inline_calls(outputs)
        nodes = self._graph.ordered([value.node for value in outputs.values()] or None)
        features, parsed = replace_parsers(self._module, nodes)
        outputs.update({key: self._module.tensor(tensor) for key, tensor in pinned.items()})
        for key in [key for key, value in inputs.items() if value in parsed]:
            del inputs[key]
        inputs.update(sorted(features.items()))

    def _make_constants(self, found: dict[str, tuple[_Named, _Named]]) -> None:
        """For the first signature, which is the one that a new interface is made from."""
        module, (inputs, outputs) = self._module, next(iter(found.values()), ({}, {}))
        module.has_lost_inputs = True
        module.public_functions = frozenset()  # they would have to take any value
        given = dict(self._config.constant_inputs)
        if both := [name for name in given if name in self._config.input_arrays]:
            raise UsageError(f"'{both[0]}' is in --input_arrays and in --constant_inputs. Keep one.")
        self._expose(list(given), {**inputs, **outputs}, outputs)
        for name, text in given.items():
            value = self._find("--constant_inputs", name, inputs)
            if value in outputs.values():
                raise ModelError(f"--constant_inputs: '{name}' is an output.")
            for key in [key for key, each in inputs.items() if each is value]:
                del inputs[key]
            make_constant(module, value, name, text)

    def _tensors(self, ports: dict[str, Port]) -> _Named:
        return {key: self._find("The signature", port.tensor, {}) for key, port in ports.items()}

    def _keeps_interface(self, signatures: Iterable[tuple[_Named, _Named]]) -> bool:
        """Whether the flags only speak of what the signatures already have."""
        config, sides = self._config, list(signatures)
        is_known = all(any(_lookup(name, inputs) for inputs, _ in sides) for name in config.input_arrays)
        wanted = [{_lookup(name, outputs) for name in config.output_arrays} for _, outputs in sides]
        is_all = not config.output_arrays or any(names == set(outputs) for names, (_, outputs) in zip(wanted, sides))
        return is_known and is_all and not config.control_output_arrays and not self._module.has_lost_inputs

    def _bind_signatures(self, found: dict[str, tuple[_Named, _Named]], model: Model) -> None:
        arrays = input_arrays(self._config, list(next(iter(found.values()))[0]))
        keys = [next(key for inputs, _ in found.values() if (key := _lookup(a.name, inputs))) for a in arrays]
        given = dict(zip(keys, arrays))
        for key, (inputs, outputs) in found.items():
            for name, value in inputs.items():
                self._describe(value, given.get(name, InputArray(name)))
            for name, value in outputs.items():
                self._module.pin(model.signatures[key].outputs[name].tensor, value)
            stored = model.signatures[key]
            self._module.signatures[key] = Signature(
                _in_order(stored.inputs, inputs, self._config.input_arrays),
                _in_order(stored.outputs, outputs, self._config.output_arrays),
                stored.controls,
            )
        fed = dict.fromkeys(value for inputs, _ in found.values() for value in inputs.values())
        # A TF1 signature may feed any tensor.
        cut(self._reader, [value for value in fed if value.node.op != "PlaceholderWithDefault"])

    def _bind_arrays(self, key: str, known_inputs: _Named, known_outputs: _Named) -> None:
        config, module = self._config, self._module
        self._expose([*config.input_arrays, *config.output_arrays], {**known_inputs, **known_outputs}, known_outputs)
        outputs: _Named = {}
        for name in config.output_arrays:  # one that is named twice keeps both its places
            free = (each for n in itertools.count() if (each := f"{name}_{n}" if n else name) not in outputs)
            outputs[next(free)] = self._find("--output_arrays", name, known_outputs)
        controls = [
            self._node("--control_output_arrays", name.removeprefix("^")) for name in config.control_output_arrays
        ]
        named = {name: self._find("--input_arrays", name, known_inputs) for name in config.input_arrays}
        if len(set(named.values())) != len(named):
            raise UsageError(f"--input_arrays names one tensor twice: {', '.join(named)}.")
        self._check_outside_loops({"--input_arrays": named, "--output_arrays": outputs})
        if not outputs:
            outputs = known_outputs or ({} if controls else self._default_outputs(set(named.values())))
        signature = module.signatures[key] = Signature({}, {}, tuple(node.name for node in controls))
        for name, value in outputs.items():
            signature.outputs[name] = Port(tensor_name(value))
            module.pin(tensor_name(value), value)
        self._graph.exit.add_controls(controls)
        inputs = dict(zip(named, cut(self._reader, list(named.values()))))
        needed = [node.outputs[0] for node in self._graph.ordered(module.roots()) if node.op == "Placeholder"]
        if not inputs:
            inputs = known_inputs or self._default_inputs(needed)
        keys = {value: name for name, value in known_inputs.items()}
        unnamed = {keys.get(value, value.node.name): value for value in needed if value not in inputs.values()}
        if unnamed and (named or known_inputs):
            module.notes.warn(f"The outputs also need {', '.join(map(repr, unnamed))}, so these stay inputs.")
        arrays = [*input_arrays(config, list(inputs)), *map(InputArray, unnamed)]
        for array, value in zip(arrays, [*inputs.values(), *unnamed.values()]):
            self._describe(value, array)
            signature.inputs[array.name] = Port(tensor_name(value))
            module.pin(tensor_name(value), value)

    def _check_outside_loops(self, named: dict[str, _Named]) -> None:
        inside = values_in_frames(self._graph)
        for flag, values in named.items():
            for name, value in values.items():
                if value.node in inside:
                    raise ModelError(
                        f"{flag}: '{name}' is inside a TF1 loop, where it has a value in each iteration. "
                        "Name what an Enter node reads, or an Exit node."
                    )

    def _expose(self, names: list[str], known: _Named, outputs: _Named) -> None:
        """Inlines the top-level calls if a name can only mean a node inside one."""
        if not all(name in known or split_tensor_name(name)[0] in self._graph.nodes for name in names):
            self._inline_calls(outputs)

    def _inline_calls(self, outputs: _Named) -> dict[str, str]:
        """Returns the name under which each output is pinned."""
        for value in outputs.values():
            self._module.pin(tensor_name(value), value)
        pinned = {key: tensor_name(value) for key, value in outputs.items()}
        nodes = self._graph.ordered([value.node for value in outputs.values()] or None)
        self._reader.expand(nodes)
        held = {tensor_name(value): value for node in nodes if calls.is_call(node) for value in node.outputs}
        for name in self._config.output_arrays:
            if (tensor := "{}:{}".format(*split_tensor_name(name))) in held:
                self._module.pin(tensor, held[tensor])
        clones.inline_calls(self._graph, nodes)
        outputs.update({key: self._module.tensor(tensor) for key, tensor in pinned.items()})
        inlined = self._graph.ordered(value.node for value in self._graph.results)
        if not any(map(calls.has_effects, inlined)) and not any(node.op == "Switch" for node in inlined):
            # The control edges only order reads of variables, and would keep alive what a cut leaves behind.
            for node in inlined:
                for control in list(node.controls):
                    node.drop_control(control)
        return pinned

    def _node(self, flag: str, name: str, known: Iterable[str] = ()) -> Node:
        if name not in self._graph.nodes:
            raise ModelError(f"{flag}: the graph has no node '{name}'.{suggest(name, [*known, *self._graph.nodes])}")
        return self._graph.nodes[name]

    def _find(self, flag: str, name: str, known: _Named) -> Value:
        if key := _lookup(name, known):
            return known[key]
        node_name, index = split_tensor_name(name)
        if f"{node_name}:{index}" in self._module.pinned:
            return self._module.tensor(f"{node_name}:{index}")
        node = self._node(flag, node_name, known)
        value = self._reader.output(node, index)
        if value is None:
            advice = " Name it in --control_output_arrays." if not node.outputs and "output" in flag else ""
            raise ModelError(f"{flag}: '{name}' does not exist; {node.op} has {len(node.outputs)} outputs.{advice}")
        return value

    def _default_outputs(self, inputs: set[Value]) -> _Named:
        if self._config.graph_as_function:
            return {node.name: node.outputs[0] for node in self._by_index("_Retval")}
        return defaults.default_outputs(self._reader, inputs)

    def _default_inputs(self, needed: list[Value]) -> _Named:
        if self._config.graph_as_function:
            return {node.name: node.outputs[0] for node in self._by_index("_Arg")}
        return defaults.default_inputs(self._graph, self._config, needed)

    def _by_index(self, op: str) -> list[Node]:
        nodes = [node for node in self._graph.nodes.values() if node.name in self._positions.get(op, {})]
        if not nodes and op == "_Retval":
            raise ModelError("--graph_as_function: the graph has no _Retval node.")
        return sorted(nodes, key=lambda node: self._positions[op][node.name])

    def _convert_legacy_nodes(self) -> None:
        self._positions: dict[str, dict[str, int]] = {"_Arg": {}, "_Retval": {}}
        for node in list(self._graph.nodes.values()):
            if node.op in self._positions:
                if not self._config.graph_as_function:
                    raise ModelError(f"Node {node.origin} is an {node.op}. Pass --graph_as_function for such a graph.")
                self._positions[node.op][node.name] = node.attr("index", 0)
                if node.op == "_Arg":
                    placeholder_for(self._module, node.outputs[0])
                else:
                    node.op, node.proto = "Identity", NodeDef()
                    node.set_attr("T", node.inputs[0].dtype)
                    node.add_output(node.inputs[0].dtype)
            elif node.op == "LegacyFedInput" and self._config.convert_legacy_fed_inputs:
                value = self._reader.output(node, 0)
                assert value is not None
                value.dtype = node.attr("dtype") or node.attr("T") or next(iter(node.attr("output_types", ())), None)
                value.declared = refine_shape(value.declared, node.attr("shape"))
                placeholder_for(self._module, value)

    def _describe(self, value: Value, array: InputArray) -> None:
        node = value.node
        if node.op == "Placeholder":  # what is fed waits for nothing, not even for the cond that it was made in
            for control in list(node.controls):
                node.drop_control(control)
        given = tf.as_dtype(types_pb2.DataType.Value(array.dtype)) if array.dtype else None
        if given and value.dtype and given != value.dtype:
            raise ModelError(
                f"--input_data_types: '{array.name}' is {value.dtype.name} in the graph, not {given.name}."
            )
        if not value.dtype:
            if not given:
                raise ModelError(f"The graph does not say what type '{array.name}' has. Give --input_data_types.")
            value.dtype = given
            node.set_attr("dtype", given)
        if not compatible(array.shape, value.declared):
            raise ModelError(
                f"--input_shapes: '{array.name}' is given {format_shape(array.shape)}, "
                f"and has {format_shape(value.declared)} in the graph."
            )
        shape = refine_shape(value.declared, array.shape)
        if self._single_batch and shape and shape[0] is None:
            shape = (1, *shape[1:])
        if shape != value.declared:
            value.declared, value.fact = shape, Fact(shape)
            self._module.refined_inputs[f"{array.name} {format_shape(shape)}"] = None
            if node.op.startswith("Placeholder"):
                node.set_attr("shape", shape)


def _in_order(ports: dict[str, Port], known: _Named, named: Iterable[str]) -> dict[str, Port]:
    """Those that a flag names come first, as it names them."""
    return {key: ports[key] for key in (*(_lookup(name, known) for name in named), *ports) if key is not None}


def _lookup(name: str, known: _Named) -> str | None:
    """The key of a signature's tensor, from that key or from the tensor's name."""
    if name in known:
        return name
    tensor = "{}:{}".format(*split_tensor_name(name))
    return next((key for key, value in known.items() if tensor in (tensor_name(value), f"{key}:0")), None)
