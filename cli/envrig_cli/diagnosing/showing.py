"""Prints weaknesses with their proofs."""

from envrig_cli import output
from envrig_common.pages.proofs import ProofRow
from envrig_common.wording import clip, count
from envrig_rigger.diagnose.weaknesses import Weakness, WeaknessExample

_WEAKNESSES_SHOWN = 10
_LONGEST_TEXT = 90
_STEPS_BEFORE = 2
_MOST_ROWS = 16


def show_weaknesses(found: list[Weakness]) -> None:
    if not found:
        output.say("No weakness was found.", "bold")
    for weakness in found[:_WEAKNESSES_SHOWN]:
        output.say(f"\n{weakness.name}: {weakness.extent}", "bold")
        output.say(f"  {weakness.description} {weakness.explanation}".rstrip())
        for example in weakness.examples[:1]:
            _show_example(example)
    if hidden := len(found[_WEAKNESSES_SHOWN:]):
        output.say(f"\n--json lists {hidden} more.", "dim")


def _show_example(example: WeaknessExample) -> None:
    """A repair is shown as a patch is: `-` for a call that goes, and `+` for one that comes."""
    output.say(f"  In {example.task}: {_one_line(example.opening)}".rstrip(), "dim")
    rows: list[ProofRow | int] = [
        ProofRow(step, str(turn.action), turn.observation.text, str(turn.action))
        for step, turn in enumerate(example.turns, start=example.first_step)
    ]
    rows = list(example.shown.shortened(_STEPS_BEFORE)) or rows
    changed = [r for r in rows if not isinstance(r, int) and r.failing != r.repaired]
    calls = [call for row in changed for call in (row.failing, row.repaired) if call]
    for row in rows[:_MOST_ROWS]:
        if isinstance(row, int):
            output.say(f"      ({count(row, 'step')})", "dim")
            continue
        if row.failing:
            is_kept = row.failing == row.repaired
            mark = (">" if row.step == example.marked_step else " ") + (" " if is_kept else "-")
            call = _one_line(row.failing) if is_kept else _where_it_differs(row.failing, calls)
            line = f"  {mark} {row.step}. {call} -> {_one_line(row.result)}"
            output.say(line, "dim" if is_kept else "red")
        if row.repaired and row.repaired != row.failing:
            output.say(f"   + {_where_it_differs(row.repaired, calls)}", "green")
    if example.remark:
        output.say(f"  {_one_line(example.remark, 2 * _LONGEST_TEXT)}", "dim")
    if example.proof:
        output.say(f"  {example.shown.standing.capitalize()}.", "dim")


def _where_it_differs(call: str, others: list[str]) -> str:
    """A long call, less the beginning that it shares with another of the same tool."""
    tool = call.partition("(")[0]
    firsts = (zip(call, other, strict=False) for other in others if other != call)
    shared = max((next((n for n, (a, b) in enumerate(f) if a != b), 0) for f in firsts), default=0)
    start = call.rfind(", ", 0, shared) + 2
    if len(call) <= 2 * _LONGEST_TEXT or start <= len(tool):
        return _one_line(call, 2 * _LONGEST_TEXT)
    return f"{tool}([...] {_one_line(call[start:], 2 * _LONGEST_TEXT)}"


def _one_line(text: str, longest: int = _LONGEST_TEXT) -> str:
    return clip(" ".join(text.split()), longest)
