"""Trains with TRL's `GRPOTrainer` on a proxy's episodes.

TRL reads the tools once, so no harness that changes them is drawn, and `read_more` is always
offered. With `vllm_mode="server"`, TRL generates a whole group from its first prompt. A rollout
that opens differently is therefore dropped, and so is the whole group if its first reset faults.
"""

import asyncio
import functools
import inspect
import itertools
import json
import secrets
import warnings
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Self

import datasets
from accelerate.utils import gather_object

from envrig import READ_MORE, TLS, Action, Fault, SetupError
from envrig.chat.messages import Layout
from envrig.chat.tools import offered_name
from envrig.integrations import _rollout
from envrig.integrations._places import room_of
from envrig.integrations._trl_batch import Batch, BatchRollout
from envrig.integrations._trl_tools import as_method

__all__ = ["Rollouts"]
_DEFAULT_COMPLETION_LENGTH = 512


class Rollouts:
    """All that a `GRPOTrainer` needs to train on a proxy. Every process of the run makes one.

    Args:
        args: The trainer's `GRPOConfig`.
        address: The proxy's. By default ENVRIG_PROXY, or else the usual one.
        env: The environment. It may be left out where one is served.
        token: The proxy's token. By default ENVRIG_TOKEN.
        tls: As for `envrig.connect`.

    Raises:
        SetupError: `args` cannot work, as when a batch is larger than the environment has room for.
        RequestError: The environment is unknown, or the token is refused.
        Fault: The proxy cannot be reached.
    """

    def __init__(
        self,
        args: Any,
        address: str | None = None,
        *,
        env: str | None = None,
        token: str | None = None,
        tls: TLS | None = None,
    ) -> None:
        self._args = args
        self._client = client = _rollout.open_client(address, token, tls)
        try:
            self._info = client._run(_rollout.describe(client._client, env))
            self._check_args()
        except BaseException:
            client.close()
            raise
        self._batch = Batch("", [])
        self.environment_factory: Callable[[], Any] = self._environment_class()
        """For `GRPOTrainer`. Its reward is the verdict's score, and None after a fault."""

    def trainer(self, model: Any, reward_funcs: Any = (), **settings: Any) -> Any:
        """Builds a `GRPOTrainer` with the dataset, environments and guarded rewards in place.

        Args:
            model: As `GRPOTrainer` takes it.
            reward_funcs: Rewards of your own, beside the verdict's score.
            **settings: Further arguments of `GRPOTrainer`.

        Returns:
            The trainer.

        Raises:
            SetupError: As `guard` does.
        """
        from trl import GRPOTrainer

        if "train_dataset" not in settings:
            settings["train_dataset"] = self.dataset()
        return GRPOTrainer(
            model,
            reward_funcs=self.guard(reward_funcs),
            args=self._args,
            environment_factory=self.environment_factory,
            **settings,
        )

    def dataset(
        self,
        split: str | None = None,
        *,
        tasks: Iterable[str] | None = None,
        rigged: bool = False,
        prompt: str = "",
    ) -> datasets.Dataset:
        """Makes the trainer's rows.

        A row that names a task is played with seed 0, in every epoch.

        Args:
            split: Gives one row for each task of this split. By default, rows draw from the
                curriculum.
            tasks: Gives one row for each of these ids, in place of a `split`.
            rigged: Has the curriculum draw the harness for those rows, which are otherwise bare.
            prompt: Begins the system message.

        Returns:
            Rows that get their `group` as they are read, so no epoch or resumed run repeats one.

        Raises:
            RequestError: The split is unknown.
            SetupError: `tasks` comes with a `split`, or is no list of ids.
        """
        if tasks is not None:
            tasks = [] if isinstance(tasks, str) else list(tasks)
            if split or not tasks or not all(task and isinstance(task, str) for task in tasks):
                raise SetupError("`tasks` must be a list of task ids, and takes no `split`")
        elif split:
            tasks = [task.id for task in self._client.tasks(self._info.name, split)]
        else:
            groups = self._args.generation_batch_size // self._args.num_generations
            count = sum(split.task_count for split in self._info.splits if not split.held_out)
            tasks = [""] * max(count, groups)
        layout, info = Layout(system_prompt=prompt), self._info
        system = layout.system_message(info.instructions, info.tools)
        # Every process reads as many batches as the others, so that their groups' names agree.
        name, reads = gather_object([secrets.token_hex(8)])[0], itertools.count()

        def complete(columns: dict[str, list[Any]]) -> dict[str, list[Any]]:
            read, size = f"{name}-{next(reads)}", len(columns["task"])
            groups = [f"{read}-{number}" for number in columns["number"]]
            # With the whole batch in each row, the first `reset` can open all the episodes.
            batch = json.dumps([read, groups, columns["task"], rigged])
            return {
                # A list for each row, since `reset` adds to it.
                "prompt": [[system, {"role": "user", "content": ""}] for _ in range(size)],
                "task": columns["task"],
                "group": groups,
                "envrig_batch": [batch] * size,
                "envrig_place": list(range(size)),
            }

        rows = datasets.Dataset.from_dict({"task": tasks, "number": list(range(len(tasks)))})
        return rows.with_transform(complete)

    def guard(self, reward_funcs: Any) -> list[Callable[..., Any]]:
        """Makes your own reward functions give None after a fault.

        TRL drops a rollout only if all its rewards are None, and else counts a missing one as 0.

        Args:
            reward_funcs: One function or several, sync or async.

        Returns:
            The functions to give to `GRPOTrainer`.

        Raises:
            SetupError: One is a reward model, which must be wrapped in a function.
        """
        listed = reward_funcs if isinstance(reward_funcs, Sequence) else [reward_funcs]
        if isinstance(listed, str) or any(
            isinstance(f, str) or hasattr(f, "forward") for f in listed
        ):
            raise SetupError("a reward model would score faulted rollouts; wrap it in a function")
        return [self._guarded(function) for function in listed]

    def close(self) -> None:
        """Closes the open episodes and the connection. It never raises."""
        self._client.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    def _check_args(self) -> None:
        args, info = self._args, self._info
        if args.dataloader_num_workers or args.remove_unused_columns:
            raise SetupError("leave dataloader_num_workers at 0, and remove_unused_columns off")
        own = args.per_device_train_batch_size * args.steps_per_generation
        if args.eval_strategy != "no":
            own = max(own, args.per_device_eval_batch_size)
        room = room_of(info)
        if own > (info.max_episodes or own):
            raise SetupError(f"each process opens {own} episodes before it closes any, and {room}")
        if (total := args.generation_batch_size) > (info.max_episodes or total):
            warnings.warn(f"all processes open {total} episodes at once, and {room}", stacklevel=3)
        length = getattr(args, "max_completion_length", None)
        if length == _DEFAULT_COMPLETION_LENGTH and info.max_steps != 1:
            warnings.warn(
                f"max_completion_length is TRL's default, {length}, and must hold all of an "
                "episode's calls and results; raise it, or episodes are verified unfinished",
                stacklevel=3,
            )

    def _environment_class(self) -> type:
        def reset(environment: Any, /, **row: Any) -> str:
            environment._rollout = self._rollout_of(row)
            *earlier, last = environment._rollout.messages
            if earlier:
                # TRL appends the result to this very list's last message, and has no loss on a
                # prompt. So the turns of a shown Stage go into the list.
                prompt, (task, *staged) = row["prompt"], earlier
                task = task | {"content": prompt[-1]["content"] + task["content"]}
                prompt[-1:] = [task, *staged, last | {"content": ""}]
            return str(last["content"])

        async def get_reward(environment: Any) -> float | None:
            await self._finished()
            score: float | None = environment._rollout.score
            return score

        async def act(environment: Any, action: Action) -> str:
            return await asyncio.wrap_future(self._client._start(environment._rollout.act(action)))

        # TRL reads the tools once, and any later draw may paginate.
        offered = list(self._info.tools)
        offered += [READ_MORE] * all(tool.name != READ_MORE.name for tool in offered)
        # Numbered, since a tool may be called "reset". TRL goes by each function's own name.
        tools = {
            f"tool_{n:04}": as_method(tool, offered_name(tool.name, offered), act)
            for n, tool in enumerate(offered)
        }
        return type(self._info.name, (), {"reset": reset, "get_reward": get_reward, **tools})

    def _rollout_of(self, row: _rollout.Row) -> BatchRollout:
        if "envrig_batch" not in row:
            raise SetupError("the rows must come from Rollouts.dataset()")
        if row["envrig_batch"] != self._batch.name or self._batch.finished:
            self._client._run(self._batch.close())
            _, groups, tasks, rigged = json.loads(row["envrig_batch"])
            pairs = zip(groups, tasks, strict=True)
            rows = [{"group": group, "task": task, "rigged": rigged} for group, task in pairs]
            self._batch = Batch(row["envrig_batch"], rows)
            opening = self._batch.open(self._client._client, self._info.name, self._version())
            self._client._run(opening)
            if getattr(self._args, "use_vllm", False) and self._args.vllm_mode == "server":
                # There TRL sends only each group's first prompt, and shares out the answers.
                openings = gather_object([rollout.opening for rollout in self._batch.rollouts])
                self._client._run(self._batch.drop_misprompted(openings))
        rollout: BatchRollout = self._batch.rollouts[row["envrig_place"]]
        return rollout

    def _version(self) -> int:
        """The latest version of the curriculum that every process's proxy has."""
        try:
            info = self._client._run(_rollout.describe(self._client._client, self._info.name))
            own = [info.curriculum_version]
        except Fault:
            own = []
        return int(min(gather_object(own), default=0))

    async def _finished(self) -> None:
        if not self._batch.finished:
            await asyncio.wrap_future(self._client._start(self._batch.finish()))

    def _guarded(self, function: Callable[..., Any]) -> Callable[..., Any]:
        def masked(rewards: Sequence[Any], environments: Sequence[Any]) -> list[Any]:
            pairs = zip(rewards, environments, strict=True)
            return [None if env._rollout.score is None else reward for reward, env in pairs]

        def guarded(**inputs: Any) -> list[Any]:
            self._client._run(self._batch.finish())
            return masked(function(**inputs), inputs["environments"])

        async def guarded_async(**inputs: Any) -> list[Any]:
            await self._finished()
            return masked(await function(**inputs), inputs["environments"])

        is_async = any(map(inspect.iscoroutinefunction, (function, type(function).__call__)))
        wrapper = guarded_async if is_async else guarded
        named = function.func if isinstance(function, functools.partial) else function
        wrapper.__name__ = getattr(named, "__name__", type(named).__name__)
        return wrapper
