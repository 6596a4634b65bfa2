"""An episode through OpenEnv's own client. First: envrig up babyai"""

import random
import sys

from openenv import GenericEnvClient

url = sys.argv[1] if sys.argv[1:] else "http://127.0.0.1:7072"
with GenericEnvClient(base_url=url).sync() as env:
    result = env.reset(task="GoToLocal/7")
    choices = result.observation["choices"]
    while not result.done:
        choice = random.choice(choices)
        result = env.step({"tool_name": choice["tool"], "arguments": choice["args"]})
    print(result.reward, result.metadata["verdict"])
