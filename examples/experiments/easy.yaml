# An easy set, where rigging should do no harm.
env: babyai
options: {levels: PutNextLocalS6N4, max_steps: 32, train: 200, test: 200}
rollouts: 1536
evaluations: 3
learner:
  gradient: {features: grid}
