# An earlier envrig was measured on valid_unseen.
env: alfworld
options: {max_steps: 30, kept_games: 340, keep_overlap: true}
train: valid_train
test: valid_seen
arms: [static, rigged, imitated, imitated+rigged]
seeds: 5
rollouts: 2048
evaluations: 2
learner:
  gradient: {features: words}
