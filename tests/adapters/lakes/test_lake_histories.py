"""Seeded, random deliveries must leave a table equal to a dict that took the same steps."""

import random
from decimal import Decimal

import pyarrow as pa
import pytest

from puppi.discovery import Plugins
from puppi.plugin import Address, Batch, Column, Connection, Environment, Receipt, StableName, arrow_schema
from support.projects import in_order

KEY = (Column("a", "integer"), Column("b c", "string"))
VALUES = {
    Column("x", "integer"): [1, 2],
    Column("d", "decimal", 1): [Decimal("1.5"), Decimal("2.0")],
    Column("l", "list<string>"): [[], ["a"], [None]],
    Column("s", 'struct<"n": integer>'): [{"n": 1}, {"n": None}],
    Column("m", "map<string, integer>"): [{}, {"k": 1}],
}


def batch_of(write, columns, rows, **fields):
    table = pa.Table.from_pylist(rows, arrow_schema(columns))
    return Batch(write=write, columns=tuple(columns), rows=table.to_reader, source=None, sql="", **fields)


@pytest.mark.parametrize("seed", [0, *(pytest.param(n, marks=pytest.mark.long) for n in range(1, 6))])
def test_random_merges(lake, tmp_path, seed):
    chance, expected, key = random.Random(seed), {}, tuple(column.name for column in KEY)
    everything = [{"a": a, "b c": b} for a in range(12) for b in ("p", "P", "p ")]
    for step in range(1, 21):
        options = {"partition_by": ["x"] * (step // 7 % 2)}
        address = Address(
            asset="d/t", stable_name=StableName("d", "t"), options=options, **{lake.field: lake.place("t")}
        )
        chosen = [column for column in VALUES if step == 1 or column.name == "x" or chance.random() < 0.7]
        keys = chance.sample(everything, chance.choice([0, 2, 12]))
        rows = [each | {c.name: chance.choice([None, *VALUES[c]]) for c in chosen} for each in keys[1:]]
        how = chance.choices(["merge", "delete", "mirror", "replace"], [5, 4, 1, 1])[0]
        gone = [each for each in chance.sample(everything, 5) if each not in keys[1:]] * (how == "delete")
        batch = batch_of(
            "replace" if how == "replace" else "merge",
            [*KEY, *chosen],
            rows,
            key=() if how == "replace" else key,
            delete_missing=how == "mirror",
            deleted=batch_of("merge", KEY, gone, key=key) if gone else None,
        )
        connection = Connection("lake", lake.type, lake.config, lake.secrets)
        target = Plugins().target(connection, address, Environment("dev", "id", str(tmp_path)))
        target.deliver(batch, Receipt(step, {}), target.receipt())
        kept = [row for row in expected.values() if {name: row[name] for name in key} not in gone]
        after = [*kept * (how in ("merge", "delete")), *({c.name: None for c in VALUES} | row for row in rows)]
        expected = {(row["a"], row["b c"]): row for row in after}
        assert (lake.rows("t"), target.receipt().attempt) == (in_order(expected.values()), step), how
