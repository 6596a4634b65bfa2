description: A Stage that the agent is shown.
env: stairs
layers:
  - stage:
      shown: true
      actions: [{tool: look}, {tool: climb}]
