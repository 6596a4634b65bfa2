"""The policy of a language model, such as `openai:MODEL`."""

from envrig import AsyncEpisode, EnvironmentInfo
from envrig.chat.conversation import Conversation
from envrig.chat.messages import Layout
from envrig_rigger.models.client import ModelClient
from envrig_rigger.models.settings import ChatSettings
from envrig_rigger.policies.base import Player, PolicyMove, RolloutPolicy


class ChatPolicy(RolloutPolicy):
    """Has a language model play, with a conversation of its own for each rollout."""

    def __init__(self, model: ModelClient, settings: ChatSettings) -> None:
        self._model = model
        self._settings = settings

    async def start(self, episode: AsyncEpisode, info: EnvironmentInfo, seed: int) -> Player:
        settings = self._settings
        layout = Layout(
            plain_text=settings.plain_text, system_prompt=settings.prompt, skill=settings.skill
        )
        conversation = Conversation(
            self._model,
            episode,
            info.instructions,
            layout,
            may_shorten=True,
            context_tokens=settings.context_tokens,
        )

        async def play() -> PolicyMove:
            action, reply = await conversation.next_action()
            return PolicyMove(action, str(reply), reply)

        return play

    @property
    def tokens(self) -> int:
        return self._model.tokens

    @property
    def cut_off(self) -> int:
        return self._model.cut_off

    @property
    def exhausted(self) -> bool:
        return self._model.exhausted

    async def aclose(self) -> None:
        await self._model.close()
