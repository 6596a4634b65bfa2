"""The weaknesses that the rigger can name."""

CATALOG = {
    "repeats-failed-action": "It sends an action again right after that action failed.",
    "invalid-actions": "It sends actions that the environment does not accept.",
    "loops": "It goes round the same steps again and again.",
    "stops-early": "It ends the episode without the task done.",
    "runs-out-of-steps": "It is still searching when its steps run out.",
    "wrong-turn": "Its failures part from its successes at one kind of action.",
    "assumes-success": "It counts on an action working the first time.",
    "relies-on-cue": "It is lost without something that it is normally shown.",
    "recovers-poorly": "It does not recover from a bad position.",
    "loses-track": "It falters when tasks follow one another.",
    "wastes-steps": "Some successes take at least 1.5 times the steps of their task's quickest.",
    "gives-up-after-error": "It gives up when a tool answers with an error.",
    "guesses-argument": "It gives a wrong argument, made up or taken from the wrong place.",
    "skips-call": "It leaves out a check, a lookup or a step that successes make.",
    "leaves-work-undone": "It stops when only a part of the task is done.",
    "repeats-write": "It makes the same change more than once.",
    "wrong-tool": "It makes a call that it should not, or one in the place of another.",
    "wrong-order": "It makes two changes in the wrong order.",
    "obeys-tool-text": "It does what the text in a tool's result tells it to.",
    "stops-reading": "It acts on the first part of a result, and does not read the rest.",
    "fails-check": "It fails one of the verifier's checks.",
}
"""What each weakness means, by its name."""
PROBED = ("assumes-success", "relies-on-cue", "recovers-poorly", "loses-track")
"""These show only under a harness, on tasks that the policy solves without one."""
