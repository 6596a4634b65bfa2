# The small learner on ALFWorld. It needs --data, or ALFWORLD_DATA.
env: alfworld
options: {max_steps: 30}
# One worker, whose caches then serve every episode.
max_episodes: 1
train: valid_train
test: valid_unseen
seeds: 1
rollouts: 768
evaluations: 1
learner:
  gradient: {features: words}
