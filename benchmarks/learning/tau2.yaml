env: tau2
options: {max_steps: 30}
arms: [static, filtered, sampled, prefix, rigged, imitated]
seeds: 5
rollouts: 2048
warm_start: {epochs: 5}
learner:
  gradient: {features: tools}
