"""What the dashboard's words mean. Each section lists those that it uses."""

from envrig_common.pages.markup import Markup, tag

_MEANINGS = {
    "abandoned": "closed with no verdict, or left until its lease ran out.",
    "band": "the success rates at which a task teaches most, by default 20% to 80%.",
    "banned": "is never drawn, by the steering.",
    "bare": "with no harness.",
    "curriculum": "what the proxy draws from when the trainer names no task, or says rigged=True.",
    "draw": "the task, seed and harness that the proxy picks for a group.",
    "episode": "one attempt of the agent at one task.",
    "faded": "the agent needs less of this help, so it is withdrawn.",
    "fault": "something other than the agent failed. It is never scored.",
    "fork": "a copy of another episode, from some step on. It is in no success rate.",
    "group": "episodes of one draw, which the trainer compares with each other.",
    "harness": "changes where the agent starts, or what it may do and see, and never the verdict.",
    "held out": "kept for measuring, and never drawn for training.",
    "label": "the name of one evaluation, from envrig run --label.",
    "ladder": "harnesses of one kind that fit any task, from easy to hard.",
    "mixed": "its scores differ, and not just by who ended sooner. Only such a group teaches.",
    "pinned": "has a fixed share of the draws, by the steering.",
    "promoted": "has proved to be within the band.",
    "rejected": "failed a check, and was never drawn.",
    "remedy": "a kind of harness that the rigger can write.",
    "repair": "a small change to a failure's calls. It is proven once a replay of it passes.",
    "retired": "is no longer drawn.",
    "retuned": "takes the place of a harness that no longer fits.",
    "rigger": "watches the agent, and writes the curriculum and its harnesses.",
    "rung": "one harness of a ladder.",
    "seed": "fixes the environment's chance and the harness's.",
    "steering": "your own pins and bans, from the file given as --steer.",
    "strength": "how hard a rung is within its ladder, from 0 to 1. A hint lowers it.",
    "trial": "has yet to prove to be within the band.",
    "uniform draw": "a task picked at random or by the trainer, never by the rigger, and bare.",
    "verdict": "how the benchmark's own verifier judged an episode.",
    "weakness": "a mistake that the agent's failures have in common.",
    "winners": "the episodes that beat their group's mean score. Training moves toward them.",
    "written": "a new harness, which replaces none.",
}


def explained(*terms: str) -> Markup:
    pairs = (
        tag("span", tag("dfn", term), f": {_MEANINGS[term]} ") for term in dict.fromkeys(terms)
    )
    return tag("p.terms", pairs)


def is_term(word: str) -> bool:
    return word in _MEANINGS
