"""MiniWoB++: small tasks on single web pages.

`details.raw_reward` is the page's reward before its time penalty, from -1 to 1, or null if the page
has not judged. Success needs exactly 1. The score is the raw reward, but at least 0, which suits
tasks that pay by closeness, such as `bisect-angle`.

A page's clock stands still while the agent thinks, and moves half a second with each step. Bare
links, icons and shapes get a role and a name, so that the accessibility tree shows them. Some tasks
of drawing need finer pointer moves than `drag` gives. The flight sites are left out.
"""

from envrig_adapters.miniwob.environment import MiniWoB

__all__ = ["MiniWoB"]
