"""Episodes through Gymnasium. First: envrig up babyai"""

import random

from envrig.integrations.gymnasium import GymnasiumEnv

with GymnasiumEnv(task="GoToLocal/7") as env:
    text, info = env.reset(seed=0)
    terminated = truncated = False
    while not (terminated or truncated):
        text, reward, terminated, truncated, info = env.step(random.choice(info["choices"]))
    print(reward, info["verdict"])
