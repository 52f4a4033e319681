"""Writes `docs/reference/` from the docstrings of the public names, and from the comments above their fields.

Run `python docs/tools/reference.py` after changing one. A test fails while the pages are out of date.
"""

import functools
import itertools
import re
from pathlib import Path

import griffe

CHECKOUT = Path(__file__).parents[2]
FOLDER = CHECKOUT / "docs/reference"
ADAPTERS = sorted(
    path.name for path in CHECKOUT.glob("adapters/*/puppi_adapter_*") if path.is_dir() and "." not in path.name
)
# By file: its title, the sentence that introduces it, and its modules.
PAGES = {
    "puppi": ("`puppi`", "These names declare a pipeline. [Assets](../assets.md) shows them in use.", ["puppi"]),
    "plugin": (
        "`puppi.plugin`",
        "Plugins are built from these names. [Plugins](../plugins.md) explains how.",
        ["puppi.plugin"],
    ),
    "hooks": ("Hooks", "A plugin implements these, each marked with `@puppi.hookimpl`.", ["puppi.hookspecs"]),
    "testing": (
        "`puppi.testing`",
        "These names test pipelines and plugins. See [Testing](../testing.md).",
        ["puppi.testing"],
    ),
    "adapters": ("Adapters", "Each [connection type](../connections.md) has a module with these names.", ADAPTERS),
}
_CALLED = ("__call__", "__iter__")


@functools.cache
def _loader():
    folders = [CHECKOUT / "core", *CHECKOUT.glob("adapters/*/")]
    loader = griffe.GriffeLoader(search_paths=folders, allow_inspection=False)
    for package in ("puppi", *ADAPTERS):
        loader.load(package)
    return loader


def public_names(module):
    """Map each public name of a module to its definition. One that a library defines stays an alias."""
    found = _loader().modules_collection[module]
    names = map(str, found.exports) if found.exports else [name for name in found.members if name.startswith("puppi_")]
    return {name: _resolved(found[name]) for name in sorted(names, key=str.lower)}


def _resolved(member):
    try:
        return member.final_target if member.is_alias else member
    except griffe.AliasResolutionError:
        return member


def text_of(found):
    """Return a definition's docstring, or else the comment above it. A method may have that of the one it overrides."""
    if found.is_alias:
        return f"This is `{found.target_path}`."
    if found.docstring:
        text = re.sub(r"(?m)^:param (\w+): ", r"- `\1`: ", found.docstring.value)
        return text.replace("\n:return: ", "\n- It returns ")
    if found.is_attribute and "property" not in found.labels:
        above = reversed(found.lines_collection[found.filepath][: found.lineno - 1])
        comment = list(itertools.takewhile(lambda line: line.lstrip().startswith("#"), above))
        return " ".join(line.lstrip()[1:].strip() for line in reversed(comment))
    bases = found.parent.mro() if found.parent.is_class else ()
    return next(filter(None, (text_of(base.members[found.name]) for base in bases if found.name in base.members)), "")


def members_of(kind, documented=()):
    """List a class's public members, with those that it inherits from classes that have no entry of their own."""
    found = {}
    for owner in [*(base for base in reversed(kind.mro()) if base.path not in documented), kind]:
        found |= {name: each for name, each in owner.members.items() if name[0] != "_" or name in _CALLED}
    return [each for each in found.values() if not each.is_alias]


def _signature(name, function):
    parts, kinds = [], griffe.ParameterKind
    for each in (each for each in function.parameters if each.name not in ("self", "cls")):
        stars = {kinds.var_positional: "*", kinds.var_keyword: "**"}.get(each.kind, "")
        if each.kind is kinds.keyword_only and not any(part.startswith("*") for part in parts):
            parts.append("*")
        default = "" if each.default is None or stars else f" = {each.default}"
        parts.append(stars + each.name + (f": {each.annotation}" if each.annotation else "") + default)
    returns = f" -> {function.returns}" if function.returns and function.name != "__init__" else ""
    if len(line := f"{name}({', '.join(parts)}){returns}") > 100:
        line = "\n".join([f"{name}(", *(f"    {part}," for part in parts), f"){returns}"])
    return f"```py\n{line}\n```"


def _fields(attributes):
    rows = []
    for each in attributes:
        default = each.value if each.value is not None and "class-attribute" in each.labels else None
        shown = f"`{default}`" if default and "field(" not in str(default) else ""
        cells = (
            f"`{each.name}`",
            f"`{each.annotation}`" if each.annotation else "",
            shown,
            " ".join(text_of(each).split()),
        )
        rows.append("| " + " | ".join(_in_cell(cell) for cell in cells) + " |")
    return "\n".join(["| Field | Type | Default | Meaning |", "|---|---|---|---|", *rows]) if rows else ""


def _in_cell(text):
    # GitHub and MkDocs disagree on how to escape a bar inside code in a table.
    return text.replace(" | ", "` or `") if text.startswith("`") else text.replace("|", "&#124;")


def _function(name, found):
    yield _signature(name, found)
    yield text_of(found)
    for each in found.parameters:
        if str(each.annotation).startswith("Unpack["):
            yield _fields(members_of(_resolved(found.module[str(each.annotation.slice)])))


def _class(name, found, level, documented):
    bases = [base.name for base in found.mro()[:1] if base.path in documented]
    if "__init__" in found.members and found["__init__"].lineno:
        yield _signature(name, found["__init__"])
    yield text_of(found)
    yield from (f"It also has the members of `{base}`." for base in bases)
    members = members_of(found, documented)
    yield _fields([each for each in members if each.is_attribute])
    for each in (each for each in members if each.is_function):
        yield f"{level}# `{name}.{each.name}`"
        yield from _function(each.name, each)
        yield "A subclass must implement it." * ("abstractmethod" in each.labels)


def _entry(name, found, level, documented):
    yield f"{level} `{name}`"
    if found.is_alias:
        yield text_of(found)
    elif found.is_class:
        yield from _class(name, found, level, documented)
    elif found.is_function:
        yield from _function(name, found)
    else:
        value = f"{name} = {found.value}"
        yield from (f"```py\n{value}\n```" * (len(value) <= 120), text_of(found))


def pages():
    """Return the text of each page, by its file."""
    exported = {module: public_names(module) for *_, modules in PAGES.values() for module in modules}
    documented = {found.path for names in exported.values() for found in names.values()}
    texts = {}
    for file, (title, introduction, modules) in PAGES.items():
        blocks = ["<!-- Written by docs/tools/reference.py. Edit the docstrings. -->", f"# {title}", introduction]
        for module in modules:
            blocks += [f"## `{module}`"] * (len(modules) > 1)
            for name, found in exported[module].items():
                blocks += _entry(name, found, "###" if len(modules) > 1 else "##", documented)
        texts[FOLDER / f"{file}.md"] = "\n\n".join(filter(None, blocks)) + "\n"
    return texts


if __name__ == "__main__":
    for path, text in pages().items():
        path.write_text(text)
