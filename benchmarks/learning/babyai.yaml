# Each drawn level is run with --set options.levels=LEVEL.
env: babyai
options: {max_steps: 32, train: 200, test: 100}
arms: [static, filtered, sampled, prefix, rigged]
seeds: 5
rollouts: 1280
rigger: {expert: false}
learner:
  gradient: {features: grid}
