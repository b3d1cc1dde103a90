"""Paste the code of an error's hint, as a user would."""

import re

import polars as pl

import polars_ml as pml


def code_in(error):
    """The first piece of code in the hint."""
    return re.search(r"`([^`]+)`", str(error).partition("Hint:")[2])[1]


def pasted(error, frame):
    """The frame after a hint such as `frame.filter(...)`."""
    return eval(code_in(error), {"pl": pl, "pml": pml, "frame": frame})


def pasted_options(error):
    """The keyword arguments of a hint such as `skip_rows=1`."""
    return eval(f"dict({code_in(error)})", {"pl": pl})
