# `experiments.py` adds each level. An earlier envrig was measured on the first 200 held-out tasks.
env: babyai
options: {max_steps: 32, train: 200, test: 100, skip_test: 200, keep_overlap: true}
arms: [static, filtered, sampled, prefix, imitated, rigged]
seeds: 5
rollouts: 1280
rigger: {expert: false}
warm_start: {epochs: 2}
learner:
  gradient: {features: grid}
