"""The programs that `--agent` runs: a command of the user's, or a preset for a coding agent."""
