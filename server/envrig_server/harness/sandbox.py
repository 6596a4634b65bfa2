"""Runs a Contract's code in pydantic-monty: no files, no network, and little time and memory."""

import asyncio
import concurrent.futures
import contextlib
import datetime
import json
import os
import sys
import threading
from collections.abc import Awaitable, Callable
from typing import Any

import pydantic_core
from pydantic_monty import CollectString, Monty, MontyError, MontyRuntimeError, MontySyntaxError

from envrig import Error
from envrig.protocol.limits import MIB, Limits
from envrig_server.harness.stateless import batch_program

_CLOCK = datetime.datetime(2025, 1, 1, tzinfo=datetime.UTC)
_WORKERS_FOR_A_HOOK = min(os.cpu_count() or 1, 8)
# Slow hooks leave workers for the others. A worker starts only when it is needed.
_WORKERS = 4 * _WORKERS_FOR_A_HOOK
# Kills a worker that its own time limit failed to stop.
_BACKSTOP_SECONDS = 30.0
# The sandbox itself makes the JSON, so that a huge result counts against the code's limits.
_CALL = """
import json as _envrig_json
_envrig_args = _envrig_json.loads(_envrig_input)
_envrig_json.dumps([{hook}(*_envrig_args), _envrig_args[-1]["memory"]])
"""
_BATCH_CALLS = 64
# Larger arguments go alone, so that a batch takes little of any call's memory.
_BATCHED_CHARS = 1 << 14


class CodeError(Error):
    """The code failed. `line` counts within it from 1, and is 0 if not known."""

    def __init__(self, message: str, line: int = 0) -> None:
        super().__init__(message)
        self.line = line


class Hook:
    """One hook of a Contract's code, with the calls of it that wait for a worker."""

    def __init__(self, code: str, name: str) -> None:
        self.code = code
        self.program = code + "\n" + _CALL.format(hook=name)
        self.batch_program = batch_program(code, name)
        self.workers = asyncio.Semaphore(_WORKERS_FOR_A_HOOK)
        self.calls: list[tuple[str, float]] = []
        """Of the batch that still takes more: the arguments as JSON, and the seed of `random`."""
        self.outputs: Awaitable[list[str | None]]


class HookSandbox:
    """A pool of workers, started on first use. No call can tell that any other has been made.

    The calls of one hook that are ready together share a trip to a worker. One that fails there, or
    whose batch passes the limits of a single call, is made again in an interpreter of its own.

    It drives Monty's sync API from threads: the async one can abort the process as it exits.
    """

    def __init__(self, limits: Limits) -> None:
        self._limits = limits
        self._threads = concurrent.futures.ThreadPoolExecutor(_WORKERS, "envrig-sandbox")
        self._resources = contextlib.ExitStack()
        self._starting = threading.Lock()
        self._pool: Monty | None = None

    async def call(self, hook: Hook, args: list[Any], seed: float) -> tuple[Any, Any]:
        """A hook's result, and the `memory` of its last argument afterwards."""
        text, output = _encode(args), None
        if len(text) <= _BATCHED_CHARS and hook.batch_program:
            if not 0 < len(hook.calls) < _BATCH_CALLS:
                hook.calls = []
                hook.outputs = asyncio.create_task(self._together(hook, hook.calls))
            place = len(hook.calls)
            hook.calls.append((text, seed))
            output = (await hook.outputs)[place]
        if output is None:
            async with hook.workers:
                output = await self._on_a_thread(self._alone, hook.program, hook.code, text, seed)
        try:
            result, memory = _decode(output)
        except (RecursionError, TypeError, ValueError) as error:
            raise CodeError(f"its result or memory is not JSON: {error}") from None
        return result, memory

    def load(self, code: str) -> None:
        """Runs the code's top level alone, to find what this interpreter cannot do."""
        self._alone(code + "\nNone", code, "[]", 0.0)

    def close(self) -> None:
        self._threads.shutdown(cancel_futures=True)
        self._resources.close()

    async def _together(self, hook: Hook, calls: list[tuple[str, float]]) -> Any:
        """Each call's output, or None if it must be made alone."""
        async with hook.workers:
            if hook.calls is calls:
                hook.calls = []
            try:
                return await self._on_a_thread(self._run, hook.batch_program, {"__calls": calls}, 0)
            except MontyError:
                return [None] * len(calls)

    def _on_a_thread(self, work: Callable[..., Any], *args: Any) -> Awaitable[Any]:
        return asyncio.get_running_loop().run_in_executor(self._threads, work, *args)

    def _alone(self, program: str, code: str, text: str, seed: float) -> Any:
        try:
            return self._run(program, {"_envrig_input": text}, seed)
        except MontyError as error:
            raise self._explain(error, code.count("\n") + 1) from None

    def _run(self, program: str, inputs: dict[str, Any], seed: float) -> Any:
        limits = self._limits
        checkout = self._started().checkout(
            limits={
                "max_feed_duration_secs": limits.hook_milliseconds / 1000,
                "max_memory": limits.hook_bytes,
            },
            os_policy={"datetime": _CLOCK, "sleep": "zero", "random_start": {"seed": seed}},
        )
        with checkout as session:
            return session.feed_run(program, inputs=inputs, print_callback=CollectString(MIB))

    def _explain(self, error: MontyError, last_line: int) -> CodeError:
        message = str(error)[:300]
        if "time limit exceeded" in message:
            message = f"it ran past the limit hook_milliseconds ({self._limits.hook_milliseconds})"
        elif "memory limit exceeded" in message:
            message = f"it allocated past the limit hook_bytes ({self._limits.hook_bytes})"
        frames = (
            error.traceback() if isinstance(error, MontyRuntimeError | MontySyntaxError) else []
        )
        lines = [frame.line for frame in frames if frame.line <= last_line]
        return CodeError(message, lines[-1] if lines else 0)

    def _started(self) -> Monty:
        with self._starting:
            if self._pool is None:
                pool = Monty(
                    max_processes=_WORKERS,
                    request_timeout=_BACKSTOP_SECONDS + self._limits.hook_milliseconds / 1000,
                    # Wall time would fail good hooks under load, but only Linux offers CPU time.
                    execution_clock="cpu" if sys.platform == "linux" else "wall",
                )
                self._pool = self._resources.enter_context(pool)
            return self._pool


def _encode(args: list[Any]) -> str:
    try:
        return pydantic_core.to_json(args).decode()
    except pydantic_core.PydanticSerializationError:  # a lone surrogate, or deep nesting
        return json.dumps(args)


def _not_json(constant: str) -> None:
    raise ValueError(f"it holds {constant}")


_decode = json.JSONDecoder(parse_constant=_not_json).decode
