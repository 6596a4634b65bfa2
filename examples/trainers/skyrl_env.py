"""What SkyRL's generator does with each row. First: envrig up babyai"""

import skyrl_gym

from envrig.integrations.skyrl import rows  # the import also registers "envrig"

# Write these as the training set: datasets.Dataset.from_list(rows(100_000)).to_parquet(...)
(row,) = rows(1, prompt="Think briefly, then act.")

env = skyrl_gym.make(row["env_class"], env_config={}, extras=row | {"max_turns": 3})
messages, _ = env.init(row["prompt"])
print(messages[-1]["content"])
while not (step := env.step("I will look around.\nAction: turn left"))["done"]:
    print(step["observations"][0]["content"])
print(step["reward"], env.get_metrics())
env.close()
