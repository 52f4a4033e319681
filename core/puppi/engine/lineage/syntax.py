"""Parses SQL with sqlglot, and says how its engine treats names."""

from __future__ import annotations

import functools
import itertools
from typing import Any

import attrs
from sqlglot import TokenType, exp
from sqlglot.dialects.dialect import Dialect, Dialects

# The classes of sqlglot's nodes, and their common base, differ between its releases.
Node = Any
_DEFAULT = "duckdb"
# Ends the name of a function, so that sqlglot does not know it.
_MARK = "\0"
# sqlglot has a grammar for each of these, which only other engines need.
_PLAIN_CALLS = ("CONVERT", "DATE_PART")
# The nodes in which an identifier is no column, and the arguments of other nodes in which it is none.
_NAMING = (exp.Column, exp.ColumnDef, exp.DataType, exp.Table, exp.TableAlias)
_NAMING_ARGUMENTS: dict[type, tuple[str, ...]] = {
    exp.Dot: ("expression",),
    exp.Alias: ("alias",),
    exp.Anonymous: ("this",),
    exp.PropertyEQ: ("this",),
    exp.Lambda: ("expressions",),
    exp.Window: ("this", "alias"),
    exp.Join: ("using",),
}


@attrs.frozen
class Syntax:
    """One dialect of SQL."""

    dialect: str

    @property
    def is_duckdb(self) -> bool:
        return self.dialect == _DEFAULT

    def parse(self, sql: str) -> list[Node]:
        """Parse statements, with each plain function call left as it is written.

        sqlglot would otherwise read the arguments that it knows, such as units and JSON paths. Those are emptied here,
        and a column in the place of one would be lost.
        """
        dialect = _dialect(self.dialect)
        parser, tokens = dialect.parser(), dialect.tokenize(sql)
        for token, following in itertools.pairwise(tokens):
            if token.token_type is TokenType.VAR and following.token_type is TokenType.L_PAREN:
                word = token.text.upper()
                special = word in parser.FUNCTION_PARSERS or word in parser.NO_PAREN_FUNCTION_PARSERS
                token.text += _MARK * (word in _PLAIN_CALLS or (word in parser.FUNCTIONS and not special))
        statements = [statement for statement in parser.parse(tokens, sql) if statement]
        for call in [dot for statement in statements for dot in statement.find_all(exp.Dot)]:
            if isinstance(call.expression, exp.Func):
                _restore_columns(call.this)
        return statements

    def name(self, identifier: Node) -> str:
        """Spell the name that an identifier gives."""
        if isinstance(identifier, exp.Column | exp.ColumnDef):
            identifier = identifier.this
        text = str(identifier.name).removesuffix(_MARK)
        return text if self.is_duckdb else _normal(self.dialect, text, bool(identifier.args.get("quoted")))

    def fold(self, name: str) -> str:
        """Give two names the same text if the engine takes them for one."""
        return name.lower() if self.is_duckdb else _normal(self.dialect, name, True)

    def key(self, identifier: Node) -> str:
        return self.fold(self.name(identifier))


def syntax_of(connection_type: str | None) -> Syntax:
    """Choose the dialect that has a connection type's name. Any other type speaks DuckDB's, as `Dialect` does."""
    return Syntax(connection_type if connection_type and connection_type in {d.value for d in Dialects} else _DEFAULT)


def function_name(node: Node) -> str:
    """Name the function that a node calls, in lower case. It is empty if the node is no call."""
    if isinstance(node, exp.Anonymous):
        return str(node.name).removesuffix(_MARK).lower()
    if isinstance(node, exp.Unnest | exp.Explode):
        return "unnest"
    return str(node.sql_name()).lower() if isinstance(node, exp.Func) else ""


def _restore_columns(receiver: Node) -> None:
    """Make columns again of the names before the dot in `(a + b).abs()`, which sqlglot takes for a schema's."""
    for name in list(receiver.find_all(exp.Identifier)):
        parent = name.parent
        if isinstance(parent, _NAMING) or name.arg_key in _NAMING_ARGUMENTS.get(type(parent), ()):
            continue
        if isinstance(parent, exp.Dot) and isinstance(parent.expression, exp.Identifier):
            parent.replace(exp.Column(this=parent.expression.copy(), table=name.copy()))
        else:
            name.replace(exp.Column(this=name.copy()))


@functools.cache
def _dialect(name: str) -> Dialect:
    return Dialect.get_or_raise(name)


@functools.lru_cache(16384)
def _normal(dialect: str, text: str, quoted: bool) -> str:
    return str(_dialect(dialect).normalize_identifier(exp.Identifier(this=text, quoted=quoted)).name)
