env: envrig_adapters.desk:Desk
options: {short: true}
arms: [imitated, imitated+rigged]
seeds: 3
warm_start: {tasks: 12, epochs: 3}
rollouts: 512
batch: 2
evaluations: 2
learner:
  trl: {model: HuggingFaceTB/SmolLM2-135M-Instruct, rate: 1e-5, max_tokens: 24}
