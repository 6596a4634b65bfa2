# A hard set: put one object next to another.
env: babyai
options: {levels: PutNextLocal, max_steps: 32, train: 200, test: 200}
rollouts: 2048
evaluations: 4
learner:
  gradient: {features: grid}
