"""A verl agent loop that plays a proxy's episodes.

An answer that a length limit cuts off is never played. The episode is verified as it stands when
the response is full, or at `multi_turn.max_assistant_turns` or `max_user_turns`. DAPO's
`filter_groups.metric` may be `reward` or `success`. If faults leave one rollout of a group, GRPO
gives it its score as its advantage, so keep `rollout.n` well above 2.
"""

import asyncio
import uuid
import warnings
from collections.abc import Coroutine
from typing import Any, TypeVar

from verl.experimental.agent_loop.agent_loop import AgentLoopBase, AgentLoopOutput

from envrig import SetupError
from envrig.chat.reply import Message
from envrig.integrations import _rollout
from envrig.integrations._places import room_of

__all__ = ["AgentLoop"]
T = TypeVar("T")
_TAIL_TOKENS = 8


class AgentLoop(AgentLoopBase):  # type: ignore[misc]
    """A verl agent loop, which plays one episode for each rollout.

    Rollouts that outnumber the environment's places take turns.

    Args:
        *args: verl's own.
        address: The proxy's. By default ENVRIG_PROXY, or else the usual one.
        env: The environment. It may be left out where one is served.
        **kwargs: verl's own.

    Raises:
        SetupError: The address, the token or a TLS file is malformed.
    """

    def __init__(
        self, *args: Any, address: str | None = None, env: str | None = None, **kwargs: Any
    ) -> None:
        super().__init__(*args, **kwargs)
        self._client = _rollout.shared_client(address)
        self._env = env

    async def run(self, sampling_params: dict[str, Any], **row: Any) -> Any:
        """Plays one rollout. verl marks the group of one that raises as failed, and keeps the rest.

        Args:
            sampling_params: For the model.
            **row: The dataset's row. Its group draws, unless `extra_info` names a `task`. With
                `rigged` there too, the group draws the harness for that task.

        Returns:
            An `AgentLoopOutput`, with the verdict's score as the reward. The turns of a shown
            Stage are in its prompt.

        Raises:
            Fault: Something other than the agent failed.
            SetupError: The prompt is longer than `rollout.prompt_length`.
            RequestError: The row names something unknown.
        """
        from verl.utils.rollout_trace import rollout_trace_op

        return await rollout_trace_op(AgentLoop._roll_out)(self, sampling_params, **row)

    async def _roll_out(self, sampling_params: dict[str, Any], **row: Any) -> AgentLoopOutput:
        wanted = {**(row.get("extra_info") or {}), "group": str(row["uid"])}
        if wanted.get("rigged") and wanted.get("task"):
            # The fully asynchronous trainer numbers its groups, and does so again in the next run.
            wanted["group"] = _rollout.rigged_group(wanted["group"], wanted)
        await self._check_capacity(wanted.get("env") or self._env)
        workers = self.rollout_config.get("agent", {}).get("num_workers", 1)
        opening = _rollout.Dialogue.open(self._client._client, self._env, wanted, processes=workers)
        dialogue = await self._call(opening)
        try:
            is_repeatable = self.rollout_config.get("full_determinism")
            request_id = f"det-{row.get('priority', 0)}" if is_repeatable else uuid.uuid4().hex
            messages = dialogue.opening(list(row.get("raw_prompt", ())))
            return await self._play(dialogue, messages, request_id, sampling_params)
        finally:
            await self._call(dialogue.close())

    async def _check_capacity(self, env: str | None) -> None:
        info = await self._call(_rollout.describe(self._client._client, env))
        batch = self.data_config.get("train_batch_size", 1) * self.rollout_config.get("n", 1)
        if batch > (info.max_episodes or batch):
            message = f"a batch's {batch} rollouts will take turns, since {room_of(info)}"
            warnings.warn(message, stacklevel=1)

    async def _play(
        self,
        dialogue: _rollout.Dialogue,
        messages: list[Message],
        request_id: str,
        sampling: dict[str, Any],
    ) -> AgentLoopOutput:
        """Only the model's own tokens are in the mask, just as it generated them."""
        episode, room = dialogue.episode, self.rollout_config.response_length
        tokens = await self._prompt_tokens(messages)
        mask: list[int] = []
        logprobs: list[float] | None = [] if sampling.get("logprobs") else None
        reports, answers, replies = _EngineReports(), 0, 0
        while True:
            with reports.timing("generate_sequences"):
                output = await self.server_manager.generate(
                    request_id=request_id, prompt_ids=tokens, sampling_params=sampling
                )
            reports.add(output)
            said = self._read(tokens, output, sampling)
            merged, mask, logprobs = await self.ct_merge_assistant_token(
                tokens, output.token_ids, mask, logprobs, output.log_probs or None
            )
            tokens, answers = merged.token_ids, answers + 1
            # An answer that does not fit would earn a reward for tokens that are cut off.
            if len(mask) > room:
                _warn_of_full_response(room)
                break
            answer = self.tokenizer.decode(output.token_ids, skip_special_tokens=True)
            messages.append({"role": "assistant", "content": answer})
            with reports.timing("tool_calls"):
                reply = await self._call(dialogue.reply_to(*said))
            if episode.done or self._is_last_turn(answers, replies):
                break
            merged, longer, its_logprobs = await self.ct_merge_context_msg(
                messages, [*messages, *reply], tokens, mask, logprobs
            )
            if len(longer) >= room:
                _warn_of_full_response(room)
                break
            tokens, mask, logprobs, replies = merged.token_ids, longer, its_logprobs, replies + 1
            messages += reply
        with reports.timing("compute_score"):
            verdict = await self._call(episode.verify())
        start, experts = len(tokens) - len(mask), reports.routed_experts
        # A batch may mix agent loops, so the two lists of verl's own tool loop are here too.
        own: dict[str, list[float]] = {"turn_scores": [], "tool_rewards": []}
        return AgentLoopOutput(
            prompt_ids=tokens[:start],
            response_ids=tokens[start:][:room],
            response_mask=mask[:room],
            response_logprobs=logprobs[:room] if logprobs else None,
            routed_experts=None if experts is None else experts[: start + room],
            reward_score=verdict.score,
            num_turns=answers + replies + 1,
            metrics=reports.metrics,
            extra_fields={
                **reports.extra_fields,
                **own,
                "reward_extra_info": {"success": float(verdict.success)},
            },
        )

    def _read(
        self, prompt: list[int], output: Any, sampling: dict[str, Any]
    ) -> tuple[str, str, bool]:
        """An answer, the end of its prompt, and whether it was cut off at a limit on its length.

        verl calls such an answer "completed", so its length has to tell. Special tokens stay in the
        text, since some models mark their reasoning with them.
        """
        config, answer = self.rollout_config, list(output.token_ids)
        whole = config.prompt_length + config.response_length
        limits = [
            *map(sampling.get, ("max_tokens", "max_new_tokens")),
            config.response_length,
            # SGLang's server leaves one token free.
            min(whole, config.get("max_model_len") or whole) - len(prompt) - 1,
        ]
        has_ended = answer[-1:] == [self.tokenizer.eos_token_id]
        is_full = any(limit is not None and len(answer) >= limit for limit in limits)
        cut_off = output.stop_reason in ("length", "aborted") or (is_full and not has_ended)
        text = self.tokenizer.decode(answer[:-1] if has_ended else answer)
        return text, self.tokenizer.decode(prompt[-_TAIL_TOKENS:]), cut_off

    async def _prompt_tokens(self, messages: list[Message]) -> list[int]:
        """verl would cut a long prompt from the left, where the instructions and tools are."""
        tokens: list[int] = await self.ct_build_initial_tokens(messages)
        if len(tokens) == (limit := self.rollout_config.prompt_length):
            needed = len(self.continuous_token_builder.build_initial_tokens(messages))
            if needed > limit:
                raise SetupError(
                    f"the prompt has {needed} tokens, and rollout.prompt_length is {limit}; "
                    "raise data.max_prompt_length"
                )
        return tokens

    def _is_last_turn(self, answers: int, replies: int) -> bool:
        limits = self.rollout_config.get("multi_turn", {})
        counts = {"max_assistant_turns": answers, "max_user_turns": replies}
        return any(limits.get(name) and count >= limits.get(name) for name, count in counts.items())

    async def _call(self, work: Coroutine[Any, Any, T]) -> T:
        """On the client's own loop, which all of the worker's rollouts share."""
        return await asyncio.wrap_future(self._client._start(work))


class _EngineReports:
    """What the engine reports with each turn, added up as verl's `ToolAgentLoop` does.

    The trainer reads from `extra_fields` which versions of the weights a rollout spans.
    """

    def __init__(self) -> None:
        self.metrics: dict[str, Any] = {}
        self.extra_fields: dict[str, Any] = {}
        self.routed_experts: Any = None

    def timing(self, name: str) -> Any:
        """A context manager that adds its time to this metric."""
        from verl.utils.profiler import simple_timer

        return simple_timer(name, self.metrics)

    def add(self, output: Any) -> None:
        from verl.experimental.agent_loop.tool_agent_loop import SPEC_DECODE_EXTRA_KEYS

        metrics, fields, latest = self.metrics, self.extra_fields, output.extra_fields
        if output.num_preempted is not None:
            metrics["num_preempted"] = metrics.get("num_preempted", 0) + output.num_preempted
        if output.routed_experts is not None:
            self.routed_experts = output.routed_experts
        if not fields:
            fields.update(latest)
            return
        if latest.get("max_global_steps"):
            fields["max_global_steps"] = latest["max_global_steps"]
        for key in SPEC_DECODE_EXTRA_KEYS:
            if key in latest and key in fields:
                fields[key] = int(fields[key]) + int(latest[key])


def _warn_of_full_response(room: int) -> None:
    warnings.warn(
        f"an episode is verified unfinished, since its answers and replies fill "
        f"rollout.response_length, {room}; raise data.max_response_length",
        stacklevel=1,
    )
