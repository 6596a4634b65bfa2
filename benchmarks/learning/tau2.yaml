env: tau2
options: {max_steps: 30}
arms: [static, filtered, sampled, prefix, imitated, rigged]
seeds: 5
rollouts: 1024
evaluations: 2
warm_start: {epochs: 5}
learner:
  # At the usual rate one lucky success ends all exploration here, in every arm.
  gradient: {features: tools, rate: 0.05}
