"""What a run found out about one model. Every format of the report is rendered from this."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from tfrewrite.support.accuracy import Loss, OutputError
from tfrewrite.support.diagnostics import Blocker, Origin, Repair
from tfrewrite.support.shapes import TensorType

_EXIT_CODES = {"ok": 0, "unsupported": 1, "incomplete": 1, "error": 2, "mismatch": 3}
_INTERNAL_ERROR = 4


@dataclass(frozen=True)
class Comparison:
    """One output of one run, in one runtime."""

    runtime: str
    signature: str
    output: str | None
    run: int
    inputs: Mapping[str, tuple[int, ...]]
    source: str


@dataclass(frozen=True)
class FirstDifference:
    """The first node of the original whose value the result gets wrong."""

    op: str
    origin: Origin
    fault: str
    """Both values, in words that follow the node's name."""
    repairs: tuple[str, ...]


@dataclass(frozen=True)
class Verification:
    status: str = "ok"
    message: str | None = None
    runs: int = 0
    runtimes: tuple[str, ...] = ()
    max_abs_error: float = 0.0
    worst: Comparison | None = None
    errors: Mapping[str, Mapping[str, float]] = field(default_factory=dict)
    """The largest of each output, in each runtime."""
    reached: int = 0
    """How many sides of branches and lengths of loops the inputs reached."""
    unreached: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    does_result_run: bool = True
    first_difference: FirstDifference | None = None
    fp16_error: float | None = None
    """The largest error on the GPU in half precision, as a share of the output's largest size."""
    examples: tuple[Any, ...] = field(default=(), repr=False, compare=False)
    """The feeds of usual values that the original took."""
    failing_inputs: Mapping[str, Any] | None = field(default=None, repr=False, compare=False)


@dataclass(frozen=True)
class State:
    input: str
    output: str
    dtype: str
    shape: tuple[int, ...]
    scale: float | None
    zero_point: int
    """What each of its entries starts as."""


@dataclass(frozen=True)
class Quantization:
    kind: str
    runtime: str
    examples: int
    source: str
    """The flag that gave the examples."""
    outputs: tuple[OutputError, ...]
    losses: tuple[Loss, ...]
    failure: str | None
    bytes: int
    float_bytes: int
    has_random_ids: bool


@dataclass(frozen=True)
class Delegation:
    ops: int
    delegated: int
    partitions: int
    is_measured: bool = True
    """False where there is no driver, and the figures come from a table of ops."""


@dataclass(frozen=True)
class Benchmark:
    milliseconds: float
    peak_bytes: int
    shapes: Mapping[str, tuple[int, ...]]
    threads: int
    costliest: Mapping[str, float]
    """Kinds of op, each with its share of the time."""


@dataclass(frozen=True)
class Device:
    """None is a part that no flag asked for."""

    ops_to_register: tuple[str, ...] | None = None
    arena_bytes: int | None = None
    states: tuple[State, ...] | None = None
    quantization: Quantization | None = None
    resource_variables: int = 0
    min_runtime: str | None = None
    delegation: Delegation | None = None
    benchmark: Benchmark | None = None


@dataclass(frozen=True)
class Share:
    """How much of a model a cut keeps."""

    ops: int
    weights: int
    all_ops: int
    all_weights: int

    @property
    def part(self) -> float:
        """Weights say more than ops do, unless there are next to none."""
        has_weights = self.all_weights > self.all_ops
        return self.weights / self.all_weights if has_weights else self.ops / (self.all_ops or 1)


@dataclass(frozen=True)
class Remedy:
    """Flags that were tried, and with which the model passes."""

    flags: tuple[str, ...]
    starts: tuple[Origin, ...] = ()
    """The nodes whose results become the inputs, if it is a cut."""
    ends: tuple[Origin, ...] = ()
    share: Share | None = None
    needs_inputs: bool = False
    drops_signatures: bool = False


@dataclass(frozen=True)
class Advice:
    blockers: tuple[Blocker, ...] = ()
    """Those of the check, each with its reason and its hint."""
    remedy: Remedy | None = None
    first_difference: FirstDifference | None = None


@dataclass(frozen=True)
class Outline:
    """The user's graph, for drawing. Each node's place is the path through its scopes, calls and loops."""

    places: tuple[tuple[str, ...], ...]
    ops: tuple[str, ...]
    origins: tuple[Origin, ...]
    edges: tuple[tuple[int, int], ...]


@dataclass(frozen=True, kw_only=True)
class Findings:
    path: str
    status: str
    target: str
    message: str | None = None
    """Why the status is `incomplete`, `mismatch` or `error`."""
    inputs: Mapping[str, TensorType] = field(default_factory=dict)
    outputs: Mapping[str, TensorType] = field(default_factory=dict)
    smallest_pictures: Mapping[str, tuple[int, ...]] = field(default_factory=dict)
    """The smallest shape that the network takes, for each input that is a picture of any size."""
    rewritten: Mapping[str, int] = field(default_factory=dict)
    repairs: tuple[Repair, ...] = ()
    random_nodes: tuple[tuple[str, Origin], ...] = ()
    """The op and the place of each node whose random numbers reach an output."""
    blockers: tuple[Blocker, ...] = ()
    allowed: tuple[str, ...] = ()
    """The ops whose blockers do not fail the check."""
    remedy: Remedy | None = None
    outline: Outline | None = None
    verification: Verification | None = None
    warnings: tuple[str, ...] = ()
    device: Device = Device()
    written: Mapping[str, int] = field(default_factory=dict)
    """The bytes of each file or folder."""
    is_bug: bool = False

    @property
    def ok(self) -> bool:
        return self.status == "ok"

    @property
    def exit_code(self) -> int:
        return _INTERNAL_ERROR if self.is_bug else _EXIT_CODES[self.status]

    @property
    def blockers_by_op(self) -> dict[str, list[Blocker]]:
        by_op = defaultdict(list)
        for blocker in self.blockers:
            by_op[blocker.op].append(blocker)
        return dict(sorted(by_op.items()))

    @property
    def failing_by_op(self) -> dict[str, list[Blocker]]:
        return {op: blockers for op, blockers in self.blockers_by_op.items() if op not in self.allowed}
