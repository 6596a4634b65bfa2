"""The designer that is a language model, such as `openai:MODEL`."""

from collections.abc import Callable
from typing import Any

from envrig import EnvironmentInfo, Fault
from envrig.text.reasoning import without_reasoning
from envrig_common.wording import clip
from envrig_rigger.diagnose.catalog import CATALOG
from envrig_rigger.diagnose.weaknesses import Weakness
from envrig_rigger.models.client import CHARACTERS_PER_TOKEN, Message, ModelClient
from envrig_rigger.models.faults import ContextOverflow, EndpointUnavailable
from envrig_rigger.models.settings import USUAL_CONTEXT_TOKENS, ChatSettings
from envrig_rigger.records import Candidate
from envrig_rigger.support.journal import Journal
from envrig_rigger.write.authored import UnusableHarness
from envrig_rigger.write.base import CandidateDesigner, DesignerFailure, FullBrief
from envrig_rigger.write.chat import answers, prompting

_MOST_ANSWERS = 3
# Evidence may fill this share of the context. The rest is for the rules and the answers.
_EVIDENCE_SHARE = 0.4
_FEWEST_CHARACTERS = 500
_LONGEST_EXPLANATION = 600


class ChatDesigner(CandidateDesigner):
    """Asks a model for each candidate, and tells it what was wrong with an unusable answer."""

    def __init__(self, model: ModelClient, chat: ChatSettings, journal: Journal | None) -> None:
        self._model = model
        self._journal = journal
        self._guidance = chat.prompt
        tokens = chat.context_tokens or USUAL_CONTEXT_TOKENS
        self._characters = int(tokens * _EVIDENCE_SHARE * CHARACTERS_PER_TOKEN)
        self._takes_schema = True
        self._tokens_journaled = 0

    async def propose(self, brief: FullBrief) -> Candidate:
        system = prompting.fill("system", centre=f"{brief.options.band.centre:.0%}")
        response_format = answers.response_format(tuple(brief.options.allow))
        mistake: list[Message] = []

        def messages(characters: int) -> list[Message]:
            request = prompting.proposal_request(brief, self._guidance, characters)
            opening = [{"role": "system", "content": system}, {"role": "user", "content": request}]
            return opening + [m | {"content": clip(m["content"], characters // 2)} for m in mistake]

        for number in range(_MOST_ANSWERS):
            key = f"answer {len(brief.record.variants)} {number} {brief.record.task}"
            answer = await self._ask(key, messages, response_format)
            try:
                return answers.read_candidate(answer, brief)
            except UnusableHarness as unusable:
                problem = str(unusable)
            mistake[:] = [
                {"role": "assistant", "content": answer or "..."},
                {"role": "user", "content": prompting.fill("repair", problem=problem)},
            ]
        raise DesignerFailure(f"{_MOST_ANSWERS} answers were unusable; the last: {problem}")

    async def explain(self, weakness: Weakness, info: EnvironmentInfo) -> str:
        def messages(characters: int) -> list[Message]:
            request = prompting.explanation_request(weakness, info, characters)
            return [{"role": "user", "content": request}]

        # Several weaknesses may have one name, and then their sentences tell them apart.
        own_words = f" {weakness.meaning}" * bool(weakness.meaning != CATALOG[weakness.name])
        answer = await self._ask(f"explanation {weakness.name}{own_words}", messages, None)
        return clip(without_reasoning(answer), _LONGEST_EXPLANATION)

    async def aclose(self) -> None:
        await self._model.close()

    async def _ask(
        self,
        key: str,
        messages: Callable[[int], list[Message]],
        response_format: dict[str, Any] | None,
    ) -> str:
        if self._journal and (kept := self._journal.values.get(key)) is not None:
            return str(kept)
        while True:
            characters, with_schema = self._characters, response_format and self._takes_schema
            request = {"response_format": response_format} if with_schema else {}
            try:
                reply = await self._model.answer(messages(characters), **request)
                break
            except Fault as fault:
                if isinstance(fault, ContextOverflow) and characters > _FEWEST_CHARACTERS:
                    self._characters = min(self._characters, characters // 2)
                elif with_schema and not isinstance(fault, ContextOverflow | EndpointUnavailable):
                    # Not every endpoint takes a schema. The prompt describes the form too.
                    self._takes_schema = False
                else:
                    raise DesignerFailure(fault.message) from None
        answer = reply.content
        if self._journal:
            tokens = self._model.tokens - self._tokens_journaled
            self._tokens_journaled += tokens
            self._journal.put(key, answer, designer=tokens)
        return answer
