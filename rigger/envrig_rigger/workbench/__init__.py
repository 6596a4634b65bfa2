"""The tools with which a model designs ladders: through `--designer`, or over MCP."""
