"""Finds a task's login, and checks that the sites still take it."""

from pathlib import Path
from typing import TYPE_CHECKING

from envrig import Error, SetupError
from envrig_adapters.webarena.configs import TaskConfig
from envrig_common.file_names import glob_any_case

if TYPE_CHECKING:
    from playwright.sync_api import BrowserContext

LOGINS_FIX = "--option logins=DIR, the folder that WebArena's auto_login.py fills"


def find_login(folder: Path | None, config: TaskConfig) -> Path | None:
    """None if the task needs none."""
    if not (name := config.login_file):
        return None
    if not (found := folder and glob_any_case(folder, name)):
        raise SetupError(f"this task needs the login {name}: {LOGINS_FIX}")
    return found[0]


def require_signed_in(context: "BrowserContext", config: TaskConfig) -> None:
    """Raises if the private page by which WebArena tests a login asks for a password."""
    from webarena.browser_env import auto_login

    signed_in = auto_login.get_site_comb_from_filepath(config.login_file or "")
    pages = zip(auto_login.SITES, auto_login.URLS, auto_login.KEYWORDS, strict=True)
    for site, url, keyword in pages:
        if site not in signed_in or site not in config.raw["sites"]:
            continue
        with context.new_page() as tab:
            tab.goto(url)
            # An account's own page may have a form to change the password.
            is_private = keyword and keyword in tab.content()
            if not is_private and tab.locator("input[type=password]:visible").count():
                raise Error(f"the login to {site} has ended; run WebArena's auto_login.py again")
