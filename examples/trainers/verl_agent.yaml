# An agent loop for verl. Add to its command:
#   actor_rollout_ref.rollout.agent.agent_loop_config_path=examples/trainers/verl_agent.yaml
#   actor_rollout_ref.rollout.agent.default_agent_loop=envrig
- name: envrig
  _target_: envrig.integrations.verl.AgentLoop
  address: ${oc.env:ENVRIG_PROXY,127.0.0.1:7070}
