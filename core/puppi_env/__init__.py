"""Lets `from puppi_env import Ctx` work at run time. The types come from each project's `puppi_env.pyi`."""

from typing import Any

import puppi


class Ctx(puppi.Ctx):
    def __class_getitem__(cls, row: object) -> type:
        return cls


def __getattr__(name: str) -> Any:
    if name.startswith("_"):
        raise AttributeError(name)
    return dict if name.endswith("Row") else Any
