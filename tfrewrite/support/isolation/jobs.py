"""Runs a function in a child process, with a time limit."""

from __future__ import annotations

import atexit
import contextlib
import json
import math
import os
import pickle
import re
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from multiprocessing import Pipe
from pathlib import Path
from typing import Any

from tfrewrite.support import progress, scratch
from tfrewrite.support.diagnostics import first_line
from tfrewrite.support.isolation import child, server

_CAN_FORK = hasattr(os, "fork") and sys.platform != "darwin"  # macOS's own libraries do not survive a fork
_SECONDS_BETWEEN_LOOKS = 0.1
_ENVIRONMENT = {
    "TF_ENABLE_ONEDNN_OPTS": "0",  # its answers depend on the CPU, and for some inputs change from run to run
    "CUDA_VISIBLE_DEVICES": "-1",
    "GLIBC_TUNABLES": "glibc.malloc.hugetlb=1",  # large tensors otherwise cost more in page faults than in arithmetic
    "KERAS_BACKEND": "tensorflow",
}


class ChildFailed(Exception):
    """The process crashed or ran out of time. The text continues a sentence: "the converter ..."."""

    def __init__(self, text: str, values: list[Any], is_crash: bool = True) -> None:
        super().__init__(text)
        self.is_crash = is_crash
        self.values = values
        """What it had yielded by then."""


def call(function: Callable[..., Any], *args: Any, seconds: float | None, preload: str | None = None) -> Any:
    return collect(function, *args, seconds=seconds, preload=preload)[0]


def collect(function: Callable[..., Any], *args: Any, seconds: float | None, preload: str | None = None) -> list[Any]:
    """All that a module-level generator function yields.

    The function's module, or `preload`, is imported once for this job and all later ones.
    """
    with scratch.reporting_lack_of_room(), scratch.folder() as name:
        folder = Path(name)
        with (folder / child.CALL).open("wb") as stream:
            pickle.dump((os.getcwd(), function, args), stream, pickle.HIGHEST_PROTOCOL)
        for name in (child.LOG, child.STEPS, child.RESULTS):
            (folder / name).touch()
        code = (
            _run_forked(folder, preload or function.__module__, seconds) if _CAN_FORK else _run_alone(folder, seconds)
        )
        values = _read_values(folder / child.RESULTS)
        scratch.require_room(folder)
        crash = _describe_crash(code, folder / child.LOG) if code else None
    if values and isinstance(raised := values[-1], child.Raised):
        raise raised.error or RuntimeError(f"{raised.text.strip().splitlines()[-1]}\n{raised.text}")
    if code is None:
        raise ChildFailed(f"did not finish in {seconds:g} seconds (see --time_limit)", values, is_crash=False)
    if crash:
        raise ChildFailed(f"crashed ({crash})", values)
    return values


class _ServerProcess:
    """It starts from nothing, since the host program may have threads and TensorFlow state that no fork survives."""

    def __init__(self) -> None:
        self.requests, incoming = socket.socketpair(type=socket.SOCK_DGRAM)
        lifeline, self._alive = os.pipe()
        self._owner = os.getpid()
        passed = (incoming.fileno(), self.requests.fileno(), lifeline)
        for descriptor in passed:
            os.set_inheritable(descriptor, True)
        # Inheritable descriptors stay open, since a model may be named as /dev/stdin or by a shell's <(...).
        self._process = _python(f"server.serve{passed}", close_fds=False, start_new_session=True)
        self.requests.set_inheritable(False)
        incoming.close()
        os.close(lifeline)

    @property
    def has_died(self) -> bool:
        return self._owner == os.getpid() and self._process.poll() is not None

    def stop(self) -> None:
        if self._owner == os.getpid():  # and not a fork of the host program, which shares the server
            self._process.terminate()
            self._process.wait()
        self.requests.close()
        os.close(self._alive)


_server: _ServerProcess | None = None
_server_lock = threading.RLock()


@atexit.register
def stop_server() -> None:
    """Ends every job, and waits until its process is gone."""
    global _server
    with _server_lock:
        stopped, _server = _server, None
    if stopped:
        stopped.stop()


def _requests() -> socket.socket:
    global _server
    if server.own_requests:
        return server.own_requests
    with _server_lock:
        if _server is None or _server.has_died:
            stop_server()
            _server = _ServerProcess()
        return _server.requests


def _python(call: str, *args: str, **options: Any) -> subprocess.Popen[bytes]:
    paths = [os.path.abspath(path) for path in (*sys.path, str(Path(__file__).parents[3]))]
    prelude = f"import sys, pathlib; sys.path[:] = sys.argv[{1 + len(args)}:]; from {__package__} import child, server"
    command = [sys.executable, "-c", f"{prelude}; {call}", *args, *paths]
    silence = subprocess.DEVNULL
    return subprocess.Popen(command, stdout=silence, stderr=silence, env={**os.environ, **_ENVIRONMENT}, **options)


def _run_forked(folder: Path, module: str, seconds: float | None) -> int | None:
    """The exit code, or None if the time ran out."""
    ours, theirs = Pipe()
    with ours:
        with theirs:
            socket.send_fds(_requests(), [pickle.dumps((folder, module))], [theirs.fileno()])
        try:
            ours.recv()  # the time limit does not count the server's own start
            has_ended = False
            try:
                has_ended = _follow(folder, ours.poll, seconds)
            finally:
                if not has_ended:
                    with contextlib.suppress(OSError):  # it may have ended just now
                        ours.send("stop")
                code: int = ours.recv()
        except (EOFError, ConnectionError):  # the server is gone
            return 1
    return code if has_ended else None


def _run_alone(folder: Path, seconds: float | None) -> int | None:
    def has_ended(timeout: float) -> bool:
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(timeout)
        return process.returncode is not None

    with _python("child.run(pathlib.Path(sys.argv[1]))", str(folder)) as process:
        try:
            return process.returncode if _follow(folder, has_ended, seconds) else None
        finally:
            process.kill()


def _follow(folder: Path, has_ended: Callable[[float], bool], seconds: float | None) -> bool:
    """Passes on the job's steps and log while it runs. Returns whether it ended in time."""
    deadline = time.monotonic() + (math.inf if seconds is None else seconds)
    with (
        (folder / child.LOG).open(encoding="utf-8", errors="replace") as log,
        (folder / child.STEPS).open(encoding="utf-8", errors="replace") as steps,
    ):
        while True:
            is_over = has_ended(_SECONDS_BETWEEN_LOOKS)
            progress.log(log.read())
            for line in steps.read().splitlines():
                with contextlib.suppress(ValueError):  # a full disk may cut a line short
                    progress.tell(progress.Step(*json.loads(line)))
            if is_over or time.monotonic() > deadline:
                break
    return is_over


def _read_values(file: Path) -> list[Any]:
    values = []
    with contextlib.suppress(FileNotFoundError, EOFError, pickle.UnpicklingError), file.open("rb") as stream:
        while True:
            values.append(pickle.load(stream))
    return values


def _describe_crash(code: int, log: Path) -> str:
    how = signal.strsignal(-code) if code < 0 else f"exit {code}"
    text = log.read_text("utf-8", "replace") if log.exists() else ""
    causes = re.findall(r"Check failed.*|LLVM ERROR.*|what\(\):.*", text)
    return f"{how}: {first_line(causes[-1], 160)}" if causes else str(how)
