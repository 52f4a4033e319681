"""dbt itself is the oracle: both tools build the project in `shop`, over data and code that change."""

import contextlib
import datetime as dt
import json
import os
import shutil
import subprocess
import sys
from collections import Counter
from decimal import Decimal, InvalidOperation
from pathlib import Path

import duckdb
import pytest
import yaml

from puppi.data.json_text import shown

pytestmark = pytest.mark.long
SHOP = Path(__file__).parent / "shop"
ORDERS = "id bigint, customer_id bigint, state text, cents bigint, updated_at timestamp"
CUSTOMERS = "id bigint, name text, plan text, updated_at timestamp"


def at(day, hour=0):
    return dt.datetime(2024, 1, day, hour)


ANN, BOB = (1, "Ann", "free", at(1)), (2, "Bob", "team", at(1))
# Each has the orders, the customers and the vars. Keys repeat, are null, change, go and come back.
ROUNDS = [
    (
        [
            (1, 1, "paid", 500, at(1)),
            (2, 1, "open", 70, at(1, 5)),
            (3, None, "open", 1, at(2)),
            (4, 2, "paid", 9, at(2)),
        ],
        [ANN, BOB],
        {},
    ),
    (
        [
            *[(1, 1, "refunded", 400, at(2, 1)), (2, 1, "open", 70, at(1, 5)), (3, None, "open", 1, at(2))],
            *[(5, None, "paid", 33, at(2, 2)), (6, 2, "shipped", 8, at(2, 3)), (7, 2, "open", 8, at(2, 4))],
        ],
        [(1, "Ann", "team", at(3)), (3, "Cy", None, at(3))],
        {},
    ),
    (
        [
            (1, 1, "refunded", 400, at(2, 1)),
            (2, 3, "paid", 75, at(4)),
            (4, 2, "open", 11, at(4)),
            (8, 1, "paid", 1, at(4)),
        ],
        [(1, "Ann", "team", at(3)), BOB, (3, "Cy", "free", at(4))],
        {"more": ", cents * 2 as twice", "least": 2},
    ),
]
PIPELINE = """
    import puppi_adapter_dbt as dbt
    for name in ("orders", "customers"):
        source(f"app/{{name}}", run=lambda ctx, name=name: fed(name))
    dbt.project(
        "shop", sources={{"app.orders": "app/orders", "app.customers": "app/customers"}}, vars={vars!r},
        database={database!r},
    )
"""


class Oracle:
    """dbt, on a database of its own."""

    def __init__(self, folder, db):
        self.folder, self.db = shutil.copytree(SHOP, folder), db
        self.database = db.config["database"] if db else "oracle"
        output = {"type": "duckdb", "path": str(folder / "oracle.duckdb")}
        if db:
            output = {"type": "postgres", "password": "", **db.config, **db.secrets}
        profile = {"shop": {"target": "dev", "outputs": {"dev": output | {"schema": "dbt"}}}}
        (folder / "profiles.yml").write_text(yaml.safe_dump(profile))

    def connect(self):
        return self.db.connect() if self.db else contextlib.closing(duckdb.connect(self.folder / "oracle.duckdb"))

    def build(self, orders, customers, variables):
        with self.connect() as connection:
            connection.execute("create schema if not exists app")
            for table, columns, rows in (("orders", ORDERS, orders), ('"Customer"', CUSTOMERS, customers)):
                connection.execute(f"create table if not exists app.{table} ({columns}); delete from app.{table}")
                for row in rows:
                    slots = ", ".join(["%s" if self.db else "?"] * len(row))
                    connection.execute(f"insert into app.{table} values ({slots})", row)
        command = [sys.executable, "-m", "dbt.cli.main", "build", "--vars", json.dumps(variables)]
        # dbt cannot run the unit test of an incremental model that it has yet to build.
        command += ["--exclude", "only_later_orders"]
        quiet = {"DO_NOT_TRACK": "1", "DBT_SEND_ANONYMOUS_USAGE_STATS": "false", "DBT_PROFILES_DIR": str(self.folder)}
        ended = subprocess.run(command, cwd=self.folder, env=os.environ | quiet, capture_output=True, text=True)
        assert ended.returncode == 0, ended.stdout

    def tables(self):
        nodes = json.loads((self.folder / "target/manifest.json").read_text())["nodes"].values()
        found = {}
        with self.connect() as connection:
            for node in (node for node in nodes if node["relation_name"]):
                cursor = connection.execute(f"select * from {node['relation_name']}")
                names = [column[0] for column in cursor.description]
                found[f"dbt/{node['name']}"] = [
                    dict(zip(names, map(shown, row), strict=True)) for row in cursor.fetchall()
                ]
        return found


def comparable(rows):
    """Count the rows, with numbers by their value. A snapshot's own times, and ids made from them, cannot agree."""

    def plain(name, value, row):
        timed = {
            key for key in ("dbt_valid_from", "dbt_valid_to", "dbt_updated_at") if "2025" < str(row.get(key)) < "9"
        }
        if name in timed or (name in ("dbt_scd_id", "version_id") and timed - {"dbt_valid_to"}):
            return "now"
        with contextlib.suppress(InvalidOperation):
            return value if name in ("code", "third", "twice") and isinstance(value, str) else Decimal(str(value))
        return value

    return Counter(tuple((name, plain(name, value, row)) for name, value in row.items()) for row in rows)


def test_every_table_has_the_rows_that_dbt_gives(stored, request, tmp_path):
    on_postgres = stored.kind == "postgres"
    oracle = Oracle(tmp_path / "oracle", request.getfixturevalue("postgres").sibling() if on_postgres else None)
    shutil.copytree(SHOP, stored.root / "shop")
    for orders, customers, variables in ROUNDS:
        oracle.build(orders, customers, variables)
        stored.declare(PIPELINE.format(vars=variables, database=oracle.database))
        names = [[part.split()[0] for part in columns.split(", ")] for columns in (ORDERS, CUSTOMERS)]
        stored.feed(
            orders=[dict(zip(names[0], row, strict=True)) for row in orders],
            customers=[dict(zip(names[1], row, strict=True)) for row in customers],
        )
        attempts = stored.attempts()
        expected = oracle.tables()
        assert expected.keys() == attempts.keys() - {"app/orders", "app/customers", "dbt/customers"}
        for key, rows in expected.items():
            assert comparable(stored.json("show", key)) == comparable(rows), key

    # Only the change is written, and nothing runs again.
    assert (attempts["dbt/late"]["rows_written"], attempts["dbt/by_merge"]["rows_written"]) == (0, 2)
    again = {key: status for key, status in stored.run().items() if key.startswith("dbt/") and status != "skipped"}
    assert again == ({"dbt/counted": "unchanged", "dbt/listed": "unchanged"} if on_postgres else {})
    assert sorted(path.relative_to(SHOP) for path in SHOP.rglob("*")) == sorted(
        path.relative_to(stored.root / "shop") for path in (stored.root / "shop").rglob("*")
    )
