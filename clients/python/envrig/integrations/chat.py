"""One rollout function, for trainers that hand out an OpenAI client and record its tokens."""

from typing import Any, NamedTuple

import openai

from envrig import AsyncEpisode, Verdict
from envrig.chat.conversation import Conversation
from envrig.chat.endpoint import Endpoint
from envrig.chat.messages import Layout
from envrig.chat.openai_api import OpenAIApi

__all__ = ["ChatRollout", "rollout"]

_STEPS_WITHOUT_LIMIT = 1000


class ChatRollout(NamedTuple):
    """An episode that a model has played.

    Attributes:
        verdict: The verifier's. Its `score` is the reward.
        messages: The whole conversation, in OpenAI's chat format. An assistant's message that the
            model did not write, such as a shown Stage's, has `"weight": 0`: do not learn from it.
    """

    verdict: Verdict
    messages: list[dict[str, Any]]


async def rollout(
    episode: AsyncEpisode,
    openai_client: openai.AsyncOpenAI,
    *,
    model: str,
    prompt: str = "",
    plain_text: bool = False,
    max_steps: int | None = None,
    context_tokens: int | None = None,
    **sampling: Any,
) -> ChatRollout:
    """Has a model play an episode to its verdict, as `envrig run --policy openai:MODEL` does.

    Args:
        episode: An open episode. It is verified, and left for the caller to close.
        openai_client: The trainer's client, with its own retries and timeout.
        model: The model's name at that client's endpoint.
        prompt: Begins the system prompt, before the environment's instructions.
        plain_text: For a model without tool calls. It answers with a line `Action: ...`.
        max_steps: Verify after this many steps. By default the episode's limit, or else 1,000.
        context_tokens: Drop old turns to fit this size. By default the conversation only grows by
            appending, so that a trainer can join its requests into one sequence of tokens.
        **sampling: Fields of each request, such as `temperature=1.0` or `max_tokens=512`.

    Returns:
        The verdict and the messages.

    Raises:
        Fault: There is no score, so drop the rollout. Its kind is "policy" if the endpoint failed,
            or refused the conversation as too long.
        TypeError: The episode or the client is not an async one.
    """
    if not isinstance(episode, AsyncEpisode) or isinstance(openai_client, openai.OpenAI):
        raise TypeError("rollout needs an episode of envrig.connect_async, and openai.AsyncOpenAI")
    served = await episode._client.describe()
    (instructions,) = [info.instructions for info in served if info.name == episode.env]
    sampling |= sampling.pop("extra_body", None) or {}
    endpoint = Endpoint(OpenAIApi(openai_client), model, sampling)
    layout = Layout(plain_text=plain_text, system_prompt=prompt)
    conversation = Conversation(
        endpoint,
        episode,
        instructions,
        layout,
        may_shorten=context_tokens is not None,
        context_tokens=context_tokens,
    )
    last_step = max_steps or episode.max_steps or _STEPS_WITHOUT_LIMIT
    while not episode.done and episode.steps < last_step:
        action, reply = await conversation.next_action()
        await episode.step(action, note=reply)
    return ChatRollout(await episode.verify(), conversation.transcript())
