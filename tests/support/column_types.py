"""Helpers for the tests of `types`."""


def use_types(project, choice):
    """Set `types` in the config. Call it after the last `connect`, which writes that file again."""
    project.edit("define_config(", f"define_config(types={choice!r}, ", "puppi.config.py")


def types_of(project, key):
    return {column["name"]: column["type"] for column in project.assets()[key]["latest"]["columns"]}
