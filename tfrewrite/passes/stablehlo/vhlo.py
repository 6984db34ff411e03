"""Reads a module into plain objects.

TensorFlow's MLIR prints it as VHLO, StableHLO's versioned form, where every op has the same syntax. xDSL parses that.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import tensorflow as tf
from xdsl.context import Context
from xdsl.dialects import builtin
from xdsl.ir import Data, Dialect, Operation, TypeAttribute
from xdsl.parser import Parser
from xdsl.utils.exceptions import ParseError

from tfrewrite.support.diagnostics import Declined, first_line
from tfrewrite.support.shapes import Shape
from tfrewrite.support.tf_private import xla_call

DTYPES = {
    **{f"i{bits}": tf.as_dtype(f"int{bits}") for bits in (8, 16, 32, 64)},
    **{f"ui{bits}": tf.as_dtype(f"uint{bits}") for bits in (8, 16, 32, 64)},
    **{f"f{bits}": tf.as_dtype(f"float{bits}") for bits in (16, 32, 64)},
    **{
        "i1": tf.bool,
        "bool": tf.bool,
        "bf16": tf.bfloat16,
        "complex<f32>": tf.complex64,
        "complex<f64>": tf.complex128,
    },
}


@dataclass(eq=False)
class Slot:
    """An op's result or a region's argument. A token counts as a bool."""

    dtype: tf.DType
    """None for a type that TensorFlow lacks."""
    shape: Shape
    is_token: bool = False
    maker: Op | None = None
    uses: int = 0


@dataclass(eq=False)
class Region:
    args: list[Slot]
    ops: list[Op]
    results: list[Slot]

    def walk(self) -> Iterator[Op]:
        for op in self.ops:
            yield op
            for region in op.regions:
                yield from region.walk()


@dataclass(eq=False)
class Op:
    name: str
    """Without dialect and version: `dot_general`."""
    operands: list[Slot]
    results: list[Slot]
    attrs: dict[str, Any]
    regions: list[Region]
    location: Any = None

    def __getitem__(self, name: str) -> Any:
        """An attribute, in Python's own types."""
        return found.tolist() if isinstance(found := self.attrs[name], np.ndarray) else found

    @property
    def title(self) -> str:
        target = self.attrs.get("call_target_name")
        return f"stablehlo.{self.name}" + (f" @{target}" if target else "")


@dataclass
class Program:
    functions: dict[str, Region] = field(default_factory=dict)
    is_from_jax: bool = False

    def walk(self) -> Iterator[Op]:
        return (op for function in self.functions.values() for op in function.walk())


@functools.lru_cache(maxsize=2)
def parse(artifact: bytes, with_locations: bool = False) -> Program:
    """Calls are inlined. Raises Declined."""
    try:
        lines = xla_call.vhlo_text(artifact, with_locations).split("\n")
        lines.sort(key=lambda line: not line.startswith("#"))  # xDSL wants each alias before its first use
        module = Parser(_context(), "\n".join(lines)).parse_module()
    except (ValueError, ParseError) as error:
        raise Declined(f"its module cannot be read as VHLO: {first_line(getattr(error, 'msg', error))}") from None
    functions = (op for op in module.ops if isinstance(op, _Function))
    return Program(
        {op.attributes["name"].data: _region(op.regions[0], {}) for op in functions},  # type: ignore[attr-defined]
        any(name.startswith("jax.") for name in module.attributes),
    )


def source_of(artifact: bytes, place: int) -> str | None:
    """The line of source that made the op at this place of `Program.walk`, or its name in JAX, if the module says."""
    try:
        parts = list(_parts(list(parse(artifact, with_locations=True).walk())[place].location))
    except (Declined, IndexError):
        return None
    lines = [f"{x.filename.data}:{x.line.data}" for x in parts if isinstance(x, builtin.FileLineColLoc)]
    return next(iter(lines or [x.desc.data for x in parts if isinstance(x, builtin.NameLoc)]), None)


def _parts(location: Any) -> Iterator[Any]:
    yield location
    for each in location.data if isinstance(location, builtin.ArrayAttr) else getattr(location, "parameters", ()):
        yield from _parts(each)


def _region(region: Any, slots: dict[Any, Slot]) -> Region:
    def slot(value: Any) -> Slot:
        if isinstance(value.type, Data):
            slots[value] = Slot(*value.type.data)
        else:
            slots[value] = Slot(tf.bool, (), is_token=True) if "vhlo.token" in str(value.type) else Slot(None, None)
        return slots[value]

    args, ops = list(map(slot, region.block.args)), []
    for each in region.block.ops:
        name = each.op_name.data.removeprefix("vhlo.").rpartition("_v")[0] or each.op_name.data
        attrs = {key: _plain(value) for key, value in (*each.attributes.items(), *each.properties.items())}
        regions = [_region(inner, slots) for inner in each.regions]
        op = Op(name, [slots[x] for x in each.operands], list(map(slot, each.results)), attrs, regions, each.location)
        for operand in op.operands:
            operand.uses += 1
        for result in op.results:
            result.maker = op
        ops.append(op)
    return Region(args, ops[:-1], ops[-1].operands)


def _plain(attr: Any) -> Any:
    if isinstance(attr, builtin.UnregisteredAttr):  # an enum: #vhlo<comparison_direction_v1 GE>
        return attr.value.data.strip()
    if isinstance(attr, builtin.ArrayAttr):
        return list(map(_plain, attr.data))
    if isinstance(attr, builtin.IntegerAttr | builtin.FloatAttr):
        return attr.value.data
    return _plain(attr.data) if isinstance(attr, Data) else attr


# VHLO's own syntax, for xDSL.


class _Function(Operation):
    name = "vhlo.func_v1"

    @classmethod
    def parse(cls, parser: Parser) -> _Function:
        def argument() -> Any:
            return (parser.parse_argument(), parser.parse_optional_location())[0]

        name = parser.parse_symbol_name()
        args = parser.parse_comma_separated_list(parser.Delimiter.PAREN, argument)
        parser.parse_punctuation("->")
        parser.parse_comma_separated_list(parser.Delimiter.PAREN, parser.parse_type)
        body = parser.parse_region(args)
        return cls.create(attributes={**parser.parse_optional_attr_dict(), "name": name}, regions=[body])


def _tensor_type(parser: Parser) -> tuple[tf.DType, Shape]:
    shape, element = parser.parse_ranked_shape()
    while parser.parse_optional_punctuation(","):  # the bounds of its sizes
        parser.parse_attribute()
    name = str(element).replace("!vhlo.", "").replace("_v1", "")
    return DTYPES.get(name), tuple(None if size < 0 else size for size in shape)


def _dense(parser: Parser) -> np.ndarray | None:
    """xDSL's own reader takes 0xFF800000, which is how MLIR prints minus infinity, for four billion."""

    def elements() -> list[Any]:
        for brackets in (parser.Delimiter.SQUARE, parser.Delimiter.PAREN):
            if (nested := parser.parse_optional_comma_separated_list(brackets, elements)) is not None:
                return [each for part in nested for each in part]
        found = parser.parse_optional_number(allow_boolean=True)
        return [] if found is None else [found]

    parser.parse_keyword("dense")
    with parser.in_angle_brackets():
        packed = parser.parse_optional_str_literal()
        numbers = elements()
    parser.parse_punctuation(":")
    stated: Any = parser.parse_type()
    if (dtype := DTYPES.get(str(stated.element_type))) is None:
        return None
    shape, part = stated.get_shape(), np.dtype(dtype.real_dtype.as_numpy_dtype)
    if packed:
        raw = np.frombuffer(bytes.fromhex(packed[2:]), np.uint8)
        is_bits = dtype == tf.bool and raw.size < math.prod(shape)
        flat = np.unpackbits(raw, count=math.prod(shape), bitorder="little") if is_bits else raw
    elif dtype.real_dtype.is_floating:
        flat = np.array(
            [np.array(x, f"u{part.itemsize}").view(part) if isinstance(x, int) else x for x in numbers], part
        )
    else:
        flat = np.array(numbers, part)
    flat = flat != 0 if dtype == tf.bool else flat.view(dtype.as_numpy_dtype)
    return np.broadcast_to(flat.reshape(()), shape) if flat.size == 1 else flat.reshape(shape)


def _dictionary(parser: Parser) -> dict[str, Any]:
    def entry() -> tuple[str, Any]:
        key = parser.parse_attribute()
        parser.parse_punctuation("=")
        return _plain(key), _plain(parser.parse_attribute())

    return dict(parser.parse_comma_separated_list(parser.Delimiter.BRACES, entry))


def _bracketed(name: str, content: Callable[[Parser], Any], *bases: type) -> Any:
    def parse_parameter(parser: Parser) -> Any:
        with parser.in_angle_brackets():
            return content(parser)

    members = {"parse_parameter": staticmethod(parse_parameter), "print_parameter": lambda *_: None}
    return type(name, (Data, *bases), {"name": f"vhlo.{name}_v1", **members})


@functools.cache
def _context() -> Context:
    context = Context(allow_unregistered=True)
    wrappers = [_bracketed(name, Parser.parse_attribute) for name in ("integer", "string", "bool", "array")]
    others = [
        _bracketed("dict", _dictionary),
        _bracketed("tensor", _dense),
        _bracketed("tensor", _tensor_type, TypeAttribute),
    ]
    context.load_dialect(builtin.Builtin)
    context.load_dialect(Dialect("vhlo", [_Function], [*wrappers, *others]))
    return context
