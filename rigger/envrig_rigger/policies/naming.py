"""Makes the policy that a `--policy` value names."""

from envrig import SetupError
from envrig.errors import suggest
from envrig.transport.admin import AdminConnection
from envrig_rigger.models.providers import MODEL_FORMS, names_class, names_model
from envrig_rigger.models.settings import AGENT, AGENT_SECONDS, ChatSettings
from envrig_rigger.policies.agent import AgentPolicy
from envrig_rigger.policies.base import RolloutPolicy
from envrig_rigger.policies.builtin import ExpertPolicy, RandomPolicy
from envrig_rigger.policies.confinement import Confinement
from envrig_rigger.policies.plugin import PluginPolicy


def make_policy(
    spec: str,
    admin: AdminConnection,
    concurrency: int,
    chat: ChatSettings,
    agent_timeout: float = AGENT_SECONDS,
    confinement: Confinement = Confinement(),  # noqa: B008
) -> RolloutPolicy:
    if spec.startswith(AGENT):
        return AgentPolicy(spec.removeprefix(AGENT), admin, agent_timeout, confinement, chat.skill)
    if spec == "random":
        return RandomPolicy()
    if spec == "expert":
        return ExpertPolicy(admin)
    if names_model(spec):
        from envrig_rigger.models.client import ModelClient
        from envrig_rigger.policies.chat import ChatPolicy

        return ChatPolicy(ModelClient.named(spec, chat.model), chat)
    if names_class(spec):
        return PluginPolicy.load(spec, concurrency, chat.skill)
    forms = ["random", "expert", *MODEL_FORMS, "file.py:Class"]
    raise SetupError(f"there is no policy {spec!r}; {suggest(spec, forms)}")
