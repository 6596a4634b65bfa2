"""Finds LibreOffice, and starts it."""

import shutil
import subprocess
from pathlib import Path

from envrig_adapters.sandbox import Bubblewrap, CommandLimits
from envrig_adapters.shared.helper_pool import HelperPool
from envrig_adapters.shared.needs import Need
from envrig_adapters.spreadsheetbench.helpers import sandboxed_pool


def office_need() -> Need:
    program = _program()
    has_calc = any(program.parent.glob("*scfiltlo.*")) and shutil.which(_python(program))
    bridge = [_python(program), "-c", "import uno"]
    met = bool(has_calc) and subprocess.run(bridge, capture_output=True).returncode == 0
    fix = "apt-get install libreoffice-calc python3-uno"
    return Need("LibreOffice Calc, with its Python bridge", met, fix)


def start_office() -> HelperPool:
    """Starts a pool that recalculates workbooks. It answers with no bytes if one won't load."""
    program = _program()
    mounts = {str(program.parent.parent): program.parent.parent}
    driver = Path(__file__).with_name("office_driver.py").read_text()
    return sandboxed_pool(
        "LibreOffice",
        lambda: Bubblewrap(limits=CommandLimits(processes=1024), mounts=mounts),
        [_python(program), "-c", driver, str(program)],
    )


def _program() -> Path:
    return Path(shutil.which("soffice") or "/usr/lib/libreoffice/program/soffice").resolve()


def _python(program: Path) -> str:
    """Finds the Python that has the bridge: LibreOffice's own if it has one, or the system's."""
    bundled = program.with_name("python")
    return str(bundled) if bundled.exists() else "/usr/bin/python3"
