version: 1
environments:
  stairs:
    weight: 2
    pins:
      - {task: "4", harness: shown.yaml, seed: 3, share: 0.5}
    bans:
      tasks: ["0", "6"]
      remedies: [tight-budget]
