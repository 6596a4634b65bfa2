"""What the dashboard's words mean. Each section lists those that it uses."""

from envrig_common.pages.markup import Markup, tag

_MEANINGS = {
    "abandoned": "closed with no verdict, or left until its lease ran out.",
    "band": "the success rates at which a task teaches most, by default 20% to 80%.",
    "bare": "with no harness.",
    "curriculum": "what the proxy draws from when the trainer names no task.",
    "draw": "the task, seed and harness that the proxy picks for a group.",
    "episode": "one attempt of the agent at one task.",
    "faded": "the agent needs less of this help, so it is withdrawn.",
    "fault": "something other than the agent failed. It is never scored.",
    "fork": "a copy of another episode, from some step on. It is in no success rate.",
    "group": "episodes of one draw, which the trainer compares with each other.",
    "harness": "changes where the agent starts, or what it may do and see, and never the verdict.",
    "held out": "kept for measuring, and never drawn for training.",
    "label": "the name of one evaluation, from envrig run --label.",
    "mixed": "its scores differ. Only such a group teaches.",
    "pinned": "has a fixed share of the draws, by the steering.",
    "promoted": "has been within the band for two groups.",
    "rejected": "failed a check, and was never drawn.",
    "remedy": "a kind of harness that the rigger can write.",
    "retired": "is no longer drawn.",
    "retuned": "takes the place of a harness that no longer fits.",
    "rigger": "watches the agent, and writes the curriculum and its harnesses.",
    "seed": "fixes the environment's chance and the harness's.",
    "steering": "your own pins and bans, from the file given as --steer.",
    "trial": "has yet to be within the band for two groups.",
    "uniform draw": "a task picked at random, bare, whatever the rigger prefers.",
    "verdict": "how the benchmark's own verifier judged an episode.",
    "weakness": "a mistake that the repairs of the agent's failures have in common.",
    "winners": "the episodes that beat their group's mean score. Training moves toward them.",
    "written": "the task's first harness.",
}


def explained(*terms: str) -> Markup:
    pairs = (
        tag("span", tag("dfn", term), f": {_MEANINGS[term]} ") for term in dict.fromkeys(terms)
    )
    return tag("p.terms", pairs)


def is_term(word: str) -> bool:
    return word in _MEANINGS
