"""Runs a function in a child process, with a time limit."""

from __future__ import annotations

import atexit
import contextlib
import os
import pickle
import re
import signal
import socket
import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tfrewrite.support import progress
from tfrewrite.support.diagnostics import first_line
from tfrewrite.support.isolation import server

_CAN_FORK = hasattr(os, "fork")
ENVIRONMENT = {"TF_ENABLE_ONEDNN_OPTS": "0"}
"""oneDNN's answers depend on the CPU, and for some inputs change from run to run. TensorFlow reads this on import."""
_PRELUDE = "import socket, sys, pathlib; sys.path[:] = sys.argv[2:]; from tfrewrite.support.isolation import server; "


class ChildFailed(Exception):
    """The process crashed or ran out of time. The text continues a sentence: "the converter ..."."""

    def __init__(self, text: str, values: list[Any], is_crash: bool = True) -> None:
        super().__init__(text)
        self.is_crash = is_crash
        self.values = values
        """What it had yielded by then."""


@dataclass(eq=False)
class _Server:
    connection: socket.socket
    wait: Callable[[], object]

    def stop(self) -> None:
        with contextlib.suppress(OSError):
            self.connection.shutdown(socket.SHUT_RDWR)
        with contextlib.suppress(ChildProcessError):
            self.wait()
        self.connection.close()


_servers: list[_Server] = []
_idle: list[_Server] = []


def call(function: Callable[..., Any], *args: Any, seconds: float | None) -> Any:
    return collect(function, *args, seconds=seconds)[0]


def collect(function: Callable[..., Any], *args: Any, seconds: float | None) -> list[Any]:
    """All that a module-level generator function yields."""
    with tempfile.TemporaryDirectory(prefix="tfrewrite-") as scratch:
        folder = Path(scratch)
        with (folder / server.CALL).open("wb") as stream:
            pickle.dump((os.getcwd(), function, args), stream)
        request = server.Request(folder, function.__module__, seconds)
        code = _ask_server(request) if _CAN_FORK else _run_alone(request)
        values = _read_values(folder / server.RESULTS)
        log = (folder / server.LOG).read_text("utf-8", "replace") if (folder / server.LOG).exists() else ""
    progress.log(log)
    if values and isinstance(raised := values[-1], server.Raised):
        raise raised.error or RuntimeError(f"{raised.text.strip().splitlines()[-1]}\n{raised.text}")
    if code is None:
        raise ChildFailed(f"did not finish in {seconds:g} seconds (see --time_limit)", values, is_crash=False)
    if code:
        raise ChildFailed(f"crashed ({_describe_crash(code, log)})", values)
    return values


def fork_servers(count: int = 1, leftovers: str | None = None, is_in_job: bool = False) -> None:
    """Saves a second import of TensorFlow. Only for a process that has imported it and run nothing with it yet."""
    for index in range(count if _CAN_FORK else 0):
        ours, theirs = socket.socketpair()
        pid = os.fork()
        if not pid:
            ours.close()
            server.serve(theirs, is_in_job, None if index else leftovers)
        theirs.close()
        _servers.append(_Server(ours, lambda pid=pid: os.waitpid(pid, 0)))  # type: ignore[misc]
        _idle.append(_servers[-1])


@atexit.register
def stop_servers() -> None:
    """Ends every job, and waits until its process is gone."""
    _idle.clear()
    while _servers:
        _servers.pop().stop()


def _forget_servers() -> None:
    """A forked process must not talk on its parent's sockets, nor keep them open."""
    _idle.clear()
    while _servers:
        _servers.pop().connection.close()


if _CAN_FORK:
    os.register_at_fork(after_in_child=_forget_servers)


def _python(code: str, argument: object) -> list[str]:
    paths = [os.path.abspath(path) for path in (*sys.path, str(Path(__file__).parents[3]))]
    return [sys.executable, "-c", _PRELUDE + code, str(argument), *paths]


def _spawn_server() -> _Server:
    """A host program may have threads and TensorFlow state, so its server starts from nothing."""
    ours, theirs = socket.socketpair()
    with theirs:
        process = subprocess.Popen(
            _python("server.serve(socket.socket(fileno=int(sys.argv[1])))", theirs.fileno()),
            pass_fds=[theirs.fileno()],
            start_new_session=True,
            env={**os.environ, **ENVIRONMENT},
        )
    _servers.append(_Server(ours, process.wait))
    return _servers[-1]


def _ask_server(request: server.Request, may_retry: bool = True) -> int | None:
    try:
        chosen = _idle.pop()
    except IndexError:
        chosen, may_retry = _spawn_server(), False
    try:
        chosen.connection.sendall(pickle.dumps(request))
        code: int | None = pickle.loads(chosen.connection.recv(256))
    except BaseException as error:
        was_stopped = chosen not in _servers
        if not was_stopped:
            _servers.remove(chosen)
            chosen.stop()
        if not isinstance(error, EOFError | OSError):
            raise
        return _ask_server(request) if may_retry and not was_stopped else 1  # it may have died while it was idle
    _idle.append(chosen)
    return code


def _run_alone(request: server.Request) -> int | None:
    try:
        command = _python("server.run_job(pathlib.Path(sys.argv[1]))", request.folder)
        return subprocess.run(command, timeout=request.seconds, env={**os.environ, **ENVIRONMENT}).returncode
    except subprocess.TimeoutExpired:
        return None


def _read_values(file: Path) -> list[Any]:
    values = []
    with contextlib.suppress(FileNotFoundError, EOFError, pickle.UnpicklingError), file.open("rb") as stream:
        while True:
            values.append(pickle.load(stream))
    return values


def _describe_crash(code: int, log: str) -> str:
    how = signal.strsignal(-code) if code < 0 else f"exit {code}"
    causes = re.findall(r"Check failed.*|LLVM ERROR.*|what\(\):.*", log)
    return f"{how}: {first_line(causes[-1], 160)}" if causes else str(how)
