"""One episode as a chat with a model at an endpoint."""

from envrig import Action, AsyncEpisode, ModelReply, Turn
from envrig.chat import context
from envrig.chat.endpoint import Endpoint
from envrig.chat.faults import ContextOverflow, RequestRefused
from envrig.chat.messages import Chat, Layout, opening_of, without_weights
from envrig.chat.reading import take_reply
from envrig.chat.reply import Message, Reply
from envrig.chat.tools import as_functions


class Conversation:
    """A model's side of one episode. Its caller steps the episode with each action that it gives.

    Each request holds the whole chat, until that passes `context_tokens` or is refused. If it
    `may_shorten`, this conversation alone then sends less. Otherwise a refusal is a fault.
    """

    def __init__(
        self,
        endpoint: Endpoint,
        episode: AsyncEpisode,
        instructions: str,
        layout: Layout,
        *,
        may_shorten: bool,
        context_tokens: int | None,
    ) -> None:
        self._endpoint = endpoint
        self._episode = episode
        self._instructions = instructions
        self._may_shorten = may_shorten
        self._context_tokens = context_tokens
        opening = opening_of(episode.history, episode.observation)
        if episode.history and episode.steps:
            opening.append(Turn(None, episode.observation))
        self._chat = Chat(layout, instructions, episode.tools, opening)
        self._complaint = ""
        self._sent: list[Message] = []
        """The latest request's messages, which stand for the first `_sent_up_to` of the chat."""
        self._sent_up_to = 0

    async def next_action(self) -> tuple[Action, ModelReply]:
        """What the model does now, and its reply for the step's note. Raises a Fault."""
        self._sent += without_weights(self.transcript()[self._sent_up_to :])
        self._sent_up_to = len(self._chat.messages)
        action, reply = take_reply(self._chat, await self._ask(), self._episode.observation)
        self._complaint = reply.complaint
        return action, reply

    def transcript(self) -> list[Message]:
        """The whole chat, up to the result of the latest action."""
        if self._chat.messages[-1]["role"] == "assistant":
            self._chat.add_result(self._episode.observation, self._episode.tools, self._complaint)
        return self._chat.messages

    async def _ask(self) -> Reply:
        fields: Message = {}
        if self._chat.tools and not self._chat.layout.plain_text:
            fields = {"tools": as_functions(self._chat.tools), "parallel_tool_calls": False}
        if self._context_tokens:
            room = self._context_tokens - context.estimate_tokens(str(fields))
            while context.size(self._sent) > room and self._shorten(is_too_long=True):
                pass
        while True:
            try:
                return await self._endpoint.answer(list(self._sent), **fields)
            except RequestRefused as refusal:
                if not (self._may_shorten and self._shorten(isinstance(refusal, ContextOverflow))):
                    raise
                self._endpoint.warn_of_shortening(refusal)

    def _shorten(self, is_too_long: bool) -> bool:
        # Endpoints limit the number of pictures too, each in words of its own.
        shorter = context.without_old_pictures(self._sent)
        if not shorter and is_too_long:
            shorter = context.shortened(self._sent)
        if shorter:
            # In plain text, a turn that is gone may have announced new tools.
            system = self._chat.layout.system_message(self._instructions, self._chat.tools)
            self._sent = [system, *shorter[1:]]
        return bool(shorter)
