"""Tells a preset from a command of the user's own."""

from collections.abc import Sequence

from envrig_rigger.policies.programs.base import Program
from envrig_rigger.policies.programs.claude_code import ClaudeCode
from envrig_rigger.policies.programs.codex import Codex
from envrig_rigger.policies.programs.command import Command
from envrig_rigger.policies.programs.mini_swe_agent import MiniSweAgent
from envrig_rigger.policies.programs.opencode import OpenCode
from envrig_rigger.policies.programs.preset import Preset

PRESETS: dict[str, type[Preset]] = {
    preset.name: preset for preset in (ClaudeCode, Codex, OpenCode, MiniSweAgent)
}


def program_of(words: Sequence[str]) -> Program:
    """A command that itself connects the program, or makes it headless, is the user's own."""
    preset = PRESETS.get(words[0]) if words else None
    if preset is None or any(_shows_own_command(word, preset) for word in words[1:]):
        return Command(words)
    return preset(words[1:])


def _shows_own_command(word: str, preset: type[Preset]) -> bool:
    is_placeholder = "{url}" in word or "{statement}" in word
    return is_placeholder or word.partition("=")[0] in preset.own_command_words
