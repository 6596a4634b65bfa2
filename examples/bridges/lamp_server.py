"""An MCP server that knows nothing of envrig."""

from mcp.server.mcpserver import MCPServer

server = MCPServer("lamp", log_level="ERROR")
lamp = {"brightness": 0}


@server.tool()
def turn(by: int) -> str:
    """Turn the dimmer up or down."""
    lamp["brightness"] += by
    return "Turned."


@server.tool()
def brightness() -> int:
    """Read the lamp's brightness."""
    return lamp["brightness"]


server.run()
