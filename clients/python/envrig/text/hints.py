"""How hints are joined, and how one ends a task's text, from which a record's readers take it."""


def joined(*hints: str) -> str:
    return "\n".join(filter(None, hints))


def with_task_hint(task: str, hint: str) -> str:
    return f"{task}\n\n{hint}" if hint else task


def without_task_hint(text: str, hint: str) -> str:
    return text.removesuffix(with_task_hint("", hint)) if hint else text
