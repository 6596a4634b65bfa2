"""The pooled loop: it learns from groups of rollouts, and decides which harnesses are drawn.

`pool` is the loop itself. `live` feeds it a trainer's groups, and `offline` its own player's.
"""
