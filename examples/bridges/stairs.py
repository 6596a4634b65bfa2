"""In the form of an envharness bridge: envrig play envharness:examples/bridges/stairs.py:Stairs"""

from types import SimpleNamespace as Record


class Stairs:
    @classmethod
    def tool_schemas(cls):
        return [{"type": "function", "function": {"name": "climb", "description": "Go up."}}]

    def reset(self, seed, options):
        self.left = seed + 2
        return Record(observation=self.observe())

    def step(self, action):
        self.left -= 1
        flags = {"terminated": not self.left, "truncated": False}
        return Record(observation=self.observe(), reward=0, info={}, **flags)

    def observe(self):
        return Record(text=f"{self.left} stairs to go.", data={})

    def evaluate(self):
        return Record(success=not self.left, score=1 / (1 + self.left), metrics={"left": self.left})

    def get_env_state(self):
        return {"left": self.left}
