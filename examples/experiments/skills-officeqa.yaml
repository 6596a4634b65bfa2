# A skill bank for a model on OfficeQA. Name the model with --set learner.skills.model=openai:MODEL.
env: officeqa
options: {test_percent: 50}
seeds: 3
# Three rounds. Each plays 25 groups, rigs against them, and adds 25 lessons.
rollouts: 300
group: 4
batch: 25
evaluations: 3
concurrency: 16
learner:
  skills: {model: "openai:MODEL", lessons: 25}
