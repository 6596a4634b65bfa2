# yaml-language-server: $schema=../docs/steering.schema.json
# envrig up babyai --rig --steer examples/steering.yaml
version: 1
environments:
  babyai:
    pins:
      - {task: PutNextLocal/3, harness: harnesses/slippery.yaml, share: 0.1}
    bans:
      tasks: [GoToLocal/7]
      remedies: [tight-budget]
    candidates:
      - {harness: harnesses/no-spinning.yaml, for: too-hard}
