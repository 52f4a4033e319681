"""The tables of a dbt project, by the names that its SQL and its macros use."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence

from puppi.plugin import literal
from puppi_adapter_dbt.plan import Relation, Settings


class Catalog:
    """Names are compared without regard to case, as DuckDB does, and as Postgres does where they are not quoted."""

    def __init__(self, relations: Iterable[Relation], settings: Settings) -> None:
        self._database = settings.database.lower()
        self._by_name: dict[tuple[str, ...], Relation] = {}
        # A source that names the table of a model or a seed is that asset.
        for each in sorted(relations, key=lambda each: (each.key is None, each.source is not None)):
            self._by_name.setdefault((each.database.lower(), each.schema.lower(), each.identifier.lower()), each)
        self.assets = [each for each in self._by_name.values() if each.key]

    def find(self, parts: Sequence[str | None]) -> Relation | None:
        """Look up a schema and a table, with a database before them or not."""
        *databases, schema, identifier = (str(part or "").lower() for part in parts)
        # SQL that spells out the warehouse's own name means the target's database, whatever that is called here.
        names = ((database, schema, identifier) for database in (*databases, self._database))
        return next((self._by_name[name] for name in names if name in self._by_name), None)

    def is_own_database(self, name: str) -> bool:
        return name.lower() == self._database


def named_by(words: Collection[str], relations: Iterable[Relation]) -> list[Relation]:
    """Pick the relations that a query of `information_schema` names. `words` are its strings, in lower case."""
    named = [each for each in relations if each.identifier.lower() in words]
    return [each for each in named if each.schema.lower() in words] or named


def tables_sql(relations: Iterable[Relation]) -> list[str]:
    """Build the rows of `information_schema.tables` for these relations, each as a select."""
    return [
        f"select {literal(each.database)} as table_catalog, {literal(each.schema)} as table_schema, "
        f"{literal(each.identifier)} as table_name, '{'VIEW' if each.is_view else 'BASE TABLE'}' as table_type"
        for each in relations
    ]
