# A hard set: find the key, then unlock the door.
env: babyai
options: {levels: UnlockLocal, max_steps: 32, train: 200, test: 200}
rollouts: 1280
evaluations: 4
learner:
  gradient: {features: grid}
