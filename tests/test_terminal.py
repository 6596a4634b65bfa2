"""No escape code of an agent's reaches a terminal."""

import logging
import subprocess
import sys
import warnings

import pytest

import envrig
from envrig_common.terminal import PrintableFormatter
from envrig_rigger import Policy
from envrig_server import tool
from fakes import Tally
from support import command, serving

CODES = "\x1b[2J\x1b]0;title\x07\x9b1m\x08"
SPELLED = r"\x1b[2J\x1b]0;title\x07\x9b1m\x08"


class Echo(Tally):
    @tool
    def echo(self, text: str, everywhere: bool) -> str:
        """Repeats the text, as code under test does."""
        print("printed", text, flush=True)
        logging.getLogger("mine").warning("logged %s", text)
        if everywhere:
            warnings.warn(f"warned {text}", stacklevel=1)
            subprocess.run(["sh", "-c", 'printf "child %s\\n" "$0" >&2', text], check=True)
        raise ValueError(f"raised {text}")


class Hostile(Policy):
    def act(self, seen):
        logging.getLogger("mine").warning("thought %s", CODES)
        return envrig.Action("echo", {"text": CODES, "everywhere": True})


def assert_spelled_out(output, sources):
    assert not set("\x1b\x07\x9b\x08") & set(output)
    assert [word for word in sources.split() if f"{word} {SPELLED}" not in output] == []


def test_a_run_spells_out_the_codes_whoever_prints_them():
    done = command("run", f"{__file__}:Echo", "--policy", f"{__file__}:Hostile", "--task", 1)
    assert_spelled_out(done.stdout + done.stderr, "printed logged warned child raised thought")


def test_so_do_an_inline_server_and_the_fault_that_a_trainer_gets(tmp_path):
    flags = "--isolation", "inline", "--listen", "127.0.0.1:0"
    with (
        (tmp_path / "log").open("w") as log,
        serving("serve", f"{__file__}:Echo", *flags, stderr=log, forked=True) as served,
        envrig.connect(served.listen) as client,
        pytest.raises(envrig.Fault) as fault,
    ):
        client.reset(task="1").step("echo", {"text": CODES, "everywhere": False})
    assert_spelled_out((tmp_path / "log").read_text(), "printed logged raised")
    assert_spelled_out(str(fault.value), "raised")


def test_so_does_an_uncaught_exception():
    program = "from envrig_common import terminal; terminal.make_reports_printable(); "
    argv = [sys.executable, "-c", f"{program} raise ValueError('raised ' + {CODES!r})"]
    assert_spelled_out(subprocess.run(argv, capture_output=True, text=True).stderr, "raised")


def test_a_records_text_cannot_pass_for_another_record():
    record = logging.makeLogRecord({"msg": "no file a\nERROR forged\rERROR too"})
    assert PrintableFormatter().format(record) == "no file a\n  ERROR forged\\rERROR too"
