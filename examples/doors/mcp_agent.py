"""An MCP agent that acts at random.

envrig run babyai --tasks 3 --agent "python examples/doors/mcp_agent.py {url}"
"""

import asyncio
import random
import sys

import mcp


async def main(url: str) -> None:
    print("My task:", sys.stdin.read(), file=sys.stderr)
    async with mcp.Client(url) as client:
        action = {"tool": "act", "args": {"command": "go forward"}}
        while True:
            seen = (await client.call_tool(action["tool"], action["args"])).structured_content
            if seen["done"]:
                return
            action = random.choice(seen["choices"])


asyncio.run(main(sys.argv[1]))
