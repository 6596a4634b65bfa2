"""Parsing Python while other code parses too."""

import ast
import gc

from envrig.text.python_code import parse_module


def test_a_parse_survives_garbage_whose_finalizer_parses():
    """A collection in mid-parse runs finalizers, and so lets other threads in."""

    class Litter:
        again = True

        def __init__(self):
            self.cycle = self

        def __del__(self):
            ast.parse("0")
            if Litter.again:
                Litter()

    Litter()
    try:
        assert len(parse_module("x = [1, 2]\n" * 5000).body) == 5000
    finally:
        Litter.again = False
    assert gc.isenabled()
