"""Converts many small programs at once with the stock converter, and runs each alone in LiteRT."""

from __future__ import annotations

import copy
import inspect
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
from ai_edge_litert.interpreter import Interpreter
from ai_edge_litert.tools import flatbuffer_utils
from tensorflow.compiler.tf2xla.ops import gen_xla_ops

from benchmarks.census.probes import Data, Fed, Probe
from tfrewrite.ir import traits
from tfrewrite.support import tf_private

_TOLERANCES = {"float16": 2e-2, "bfloat16": 1e-1, "float64": 1e-9}


class Trial(NamedTuple):
    op: str
    probes: list[Probe]
    types: dict[str, str]
    """For each type attribute."""
    fed_attr: str | None = None
    """Constant operands of this type attribute are fed at run time too."""


def numbers(operand: Data, dtype: tf.DType, seed: int) -> np.ndarray:
    """Integers come with their extremes, to show a builtin that saturates or drops bits."""
    random, kind = np.random.default_rng(seed), dtype.as_numpy_dtype
    if dtype == tf.bool:
        return np.asarray(random.random(operand.shape) < 0.5)
    if not dtype.is_integer:
        values = random.normal(size=operand.shape)
        return np.asarray(np.abs(values) + 0.5 if operand.is_positive else values).astype(kind)
    values = np.asarray(random.integers(1 if operand.is_positive or dtype.is_unsigned else -5, 6, operand.shape), kind)
    if not operand.is_positive and dtype != tf.int32:
        values.flat[0] = dtype.max - 1 - seed if dtype.size < 8 else 2**40 + 1 + seed
    return values


def _array(values: Any, dtype: tf.DType) -> np.ndarray:
    is_small = dtype.is_integer and dtype.size < 8
    return np.asarray(np.minimum(values, dtype.max) if is_small else values).astype(dtype.as_numpy_dtype)


def program_of(trial: Trial, feeds: list[np.ndarray], variables: list[tf.Variable]) -> Callable[[list[Any]], list[Any]]:
    """Adds what it must be fed to `feeds`, and the variables that it makes to `variables`."""
    op_def, start = tf_private.op_def(trial.op), len(feeds)
    call = getattr(tf.raw_ops, trial.op, None) or getattr(gen_xla_ops, trial.op)
    names = list(inspect.signature(call).parameters)

    def operand(arg: Any, given: Any) -> Callable[[list[Any]], Any]:
        if arg.number_attr or arg.type_list_attr:
            parts = [single(arg, each) for each in given]
            return lambda fed: [part(fed) for part in parts]
        return single(arg, given)

    def single(arg: Any, given: Any) -> Callable[[list[Any]], Any]:
        dtype = tf.as_dtype(arg.type or trial.types.get(arg.type_attr, "float32"))
        dtype, place = tf.float32 if dtype == tf.resource else dtype, len(feeds)
        if isinstance(given, Data):
            feeds.append(numbers(given, dtype, place - start))
        elif isinstance(given, Fed) or (arg.type_attr and arg.type_attr == trial.fed_attr):
            feeds.append(_array(given.values if isinstance(given, Fed) else given, dtype))
        else:
            return lambda fed: tf.constant(_array(given, dtype))
        if arg.type != tf.resource:
            return lambda fed: fed[place]
        variables.append(variable := tf.Variable(tf.zeros(given.shape)))
        return lambda fed: _assigned(variable, fed[place])

    makers = [[operand(*pair) for pair in zip(op_def.input_arg, each.operands, strict=True)] for each in trial.probes]

    def run(fed: list[Any]) -> list[Any]:
        results = []
        for probe, parts in zip(trial.probes, makers):
            operands = [part(fed) for part in parts]
            attrs = {name: dtype for name, dtype in trial.types.items() if name in names[len(operands) :]}
            made = call(**dict(zip(names, operands)), **{**attrs, **probe.attrs})
            made = [] if made is None or isinstance(made, tf.Operation) else tf.nest.flatten(made)
            results += made[:1] if trial.op.startswith("FusedBatchNorm") else made
            if traits.is_random(trial.op):  # only the shape can agree
                results = [tf.cast(each, tf.float32) < 1e9 for each in results]
            handles = (each for each in tf.nest.flatten(operands) if each.dtype == tf.resource)
            results += [tf.raw_ops.ReadVariableOp(resource=each, dtype=tf.float32) for each in handles]
        return results or fed[start : start + 1]

    return run


def _assigned(variable: tf.Variable, value: Any) -> Any:
    variable.assign(tf.reshape(value, variable.shape))
    return variable.handle


def _spec(array: np.ndarray, place: int) -> tf.TensorSpec:
    """The first dimension is unknown, but for vectors."""
    return tf.TensorSpec(array.shape if array.ndim < 2 else (None, *array.shape[1:]), array.dtype, f"in{place}")


def judge(trials: dict[str, Trial], announce: Callable[[str], None]) -> Iterator[tuple[str, str]]:
    """Each trial's verdict. `announce` is told which one is under way, since it may end the process."""
    feeds: list[np.ndarray] = []
    variables: list[tf.Variable] = []
    programs, wanted = {}, {}
    for key, trial in trials.items():
        announce(key)
        start, program = len(feeds), program_of(trial, feeds, variables)
        try:
            wanted[key] = [each.numpy() for each in program([None] * start + list(map(tf.constant, feeds[start:])))]
            programs[key] = program
        except (tf.errors.OpError, TypeError, ValueError, RuntimeError) as error:
            del feeds[start:]
            yield key, f"no kernel: {str(error)[:100]}"
    if not programs:
        return
    announce("" if len(trials) > 1 else next(iter(trials)))
    try:
        model = _convert(list(programs.values()), feeds, variables)
    except Exception:  # the converter raises every kind
        for key in programs:
            yield from judge({key: trials[key]}, announce) if len(programs) > 1 else [(key, "refused")]
        return
    for number, key in enumerate(programs):
        announce(key)
        names = [f"out{number}x{index}" for index in range(len(wanted[key]))]
        yield key, _run(model, names, feeds, wanted[key], len(programs) > 1)


def _convert(programs: list[Callable[..., Any]], feeds: list[np.ndarray], variables: list[tf.Variable]) -> Any:
    def everything(*fed: Any) -> dict[str, Any]:
        return {f"out{n}x{i}": value for n, program in enumerate(programs) for i, value in enumerate(program(fed))}

    holder = tf.Module()
    holder.held = variables
    holder.call = tf.function(everything, [_spec(array, place) for place, array in enumerate(feeds)], autograph=False)
    converter = tf.lite.TFLiteConverter.from_concrete_functions([holder.call.get_concrete_function()], holder)
    converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS, tf.lite.OpsSet.SELECT_TF_OPS]
    converter.allow_custom_ops = True
    return flatbuffer_utils.read_model_from_bytearray(bytearray(converter.convert()))


def _part(model: Any, outputs: list[int], is_shared: bool) -> tuple[Any, dict[int, int]]:
    """The model of these outputs alone, and where each tensor now stands."""
    part, graph, needed, kept = copy.copy(model), copy.copy(model.subgraphs[0]), set(outputs), []
    for op in reversed(graph.operators or ()):
        if not is_shared or needed & set(op.outputs or ()):
            needed.update([*(op.inputs or ()), *(op.outputs or ())])
            kept.insert(0, copy.copy(op))
    place = {old: new for new, old in enumerate(sorted(needed - {-1}))}
    graph.tensors, graph.operators = [graph.tensors[old] for old in place], kept
    graph.inputs, graph.outputs = [place[i] for i in graph.inputs or () if i in place], [place[i] for i in outputs]
    codes = [model.operatorCodes[op.opcodeIndex] for op in kept]
    for index, op in enumerate(kept):
        op.inputs, op.outputs = ([place.get(i, -1) for i in side or ()] for side in (op.inputs, op.outputs))
        op.opcodeIndex = index if is_shared else op.opcodeIndex
    part.subgraphs, part.signatureDefs, part.metadata = [graph, *([] if is_shared else model.subgraphs[1:])], None, None
    part.operatorCodes = codes if is_shared else model.operatorCodes
    return part, place


def _run(model: Any, names: list[str], feeds: list[np.ndarray], wanted: list[np.ndarray], is_shared: bool) -> str:
    signature = model.signatureDefs[0]
    outputs = {each.name.decode(): each.tensorIndex for each in signature.outputs}
    part, place = _part(model, [outputs[name] for name in names], is_shared)
    if any(code.customCode for code in part.operatorCodes or ()):
        return "no builtin"
    fed = {place[e.tensorIndex]: feeds[int(e.name[2:])] for e in signature.inputs or () if e.tensorIndex in place}
    try:
        interpreter = Interpreter(model_content=bytes(flatbuffer_utils.convert_object_to_bytearray(part)))
        for index, array in fed.items():
            interpreter.resize_tensor_input(index, array.shape)
        interpreter.allocate_tensors()
        for index, array in fed.items():
            interpreter.set_tensor(index, array)
        interpreter.invoke()
        answers = [interpreter.get_tensor(place[outputs[name]]) for name in names]
    except (RuntimeError, ValueError) as error:
        return f"fails: {str(error)[:100]}"
    return "ok" if all(map(_agrees, answers, wanted)) else "wrong"


def _agrees(answer: np.ndarray, wanted: np.ndarray) -> bool:
    wanted = np.asarray(wanted)
    if answer.shape != wanted.shape or wanted.dtype.kind in "iubOS":
        return bool(np.array_equal(answer, wanted))
    tolerance = _TOLERANCES.get(wanted.dtype.name, 1e-4)
    return bool(np.allclose(answer.astype(complex), wanted.astype(complex), tolerance, tolerance, equal_nan=True))
