"""A lake as its owner sees it: through each format's own library, and through ClickHouse as a second reader."""

import json
import shutil
import subprocess
import sys
import uuid
from pathlib import Path
from urllib.parse import quote

import pyarrow as pa

from puppi.plugin import Rows
from puppi.testing import target_suite
from support.projects import in_order
from support.servers import KEYS

REPLACE, APPEND, MERGE = (f'write="{mode}"' for mode in ("replace", "append", "merge"))
MIRROR, DELTAS = f"{MERGE}, delete_missing=True", 'primary_key="id", mode="append", cursor="n"'
CLICKHOUSE = "import chdb, sys; print(chdb.query(sys.argv[1], 'JSONEachRow').bytes().decode())"


class Lake:
    """In `folder`, or on the S3 `server`. A table has a plain name, which `place` spells for a destination."""

    def __init__(self, folder, server=None):
        self.folder, self.server = Path(folder), server
        self.endpoint = server and f"http://127.0.0.1:{server.port}"
        self.root = f"s3://lake/{uuid.uuid4().hex[:8]}" if server else f"{folder}/a lake"
        self.secrets = KEYS if server else {}

    def bind(self, project):
        self.project = project
        project.connect("lake", self.type, self.config, self.secrets)
        return self

    def declare(self, source='primary_key="id"', **tables):
        """Declare the source `s/a`, and a destination for each table, with these arguments."""
        self.project.declare(
            f'source("s/a", {source}, run=lambda ctx: fed())',
            *(
                f'\ndestination("d/{name}", from_="s/a", connection="lake", {self.field}="{self.place(name)}", {how})'
                for name, how in tables.items()
            ),
        )

    def errors(self, rows, *arguments):
        self.project.feed(rows)
        attempts = self.project.attempts(*arguments, code=1)
        return {key[2:]: found["error"] for key, found in attempts.items() if found["status"] == "failed"}

    def rows(self, name):
        return in_order(self.read(name).to_pylist(maps_as_pydicts="strict"))

    def tuples(self, name):
        return in_order(tuple(row.values()) for row in self.rows(name))

    def remove(self, place):
        if not self.server:
            return shutil.rmtree(place.removeprefix("file://"))
        for each in self.server.api.list_objects_v2(Bucket="lake", Prefix=place.split("/", 3)[3] + "/")["Contents"]:
            self.server.api.delete_object(Bucket="lake", Key=each["Key"])
        return None

    def clickhouse(self, name, select="*", where="true"):
        place = self.location(name).removeprefix("file://")
        if self.server:
            keys = f"'{KEYS['access_key_id']}', '{KEYS['secret_access_key']}'"
            table = f"{self.function}S3('{place.replace('s3:/', self.endpoint)}/', {keys})"
        else:
            table = f"{self.function}Local('{place}')"
        sql = f"select {select} from {table} where {where} settings session_timezone = 'UTC'"
        done = subprocess.run([sys.executable, "-c", CLICKHOUSE, sql], capture_output=True, text=True, cwd=self.folder)
        assert done.returncode == 0, done.stderr[-2000:]
        return in_order(json.loads(line) for line in done.stdout.split("\n") if line)


class Delta(Lake):
    type, field, function = "deltalake", "path", "deltaLake"

    @property
    def config(self):
        return {"root": self.root, **({"endpoint_url": self.endpoint} if self.server else {})}

    @property
    def options(self):
        given = {"endpoint_url": self.endpoint, "allow_http": "true", "region": "us-east-1", **KEYS}
        return {f"aws_{name}": value for name, value in given.items()} if self.server else {}

    def place(self, name):
        return name

    def default(self, environment, stable_name):
        return f"{environment}_{'/'.join(stable_name)}"

    def location(self, name):
        return f"{self.root}/{name}"

    def table(self, name):
        from deltalake import DeltaTable

        return DeltaTable(self.url(name), storage_options=self.options)

    def url(self, name):
        return quote(self.location(name), ":/") if self.server else Path(self.location(name)).as_uri()

    def read(self, name):
        return pa.table(self.table(name).scan())

    def types(self, name):
        return {field.name: str(field.type) for field in pa.schema(self.table(name).schema().to_arrow())}

    def files(self, name):
        return set(self.table(name).file_uris())

    def partitions(self, name):
        return self.table(name).metadata().partition_columns

    def version(self, name):
        return self.table(name).version()

    def write(self, name, rows, mode="append", partition_by=None, **settings):
        from deltalake import write_deltalake

        write_deltalake(
            self.url(name),
            pa.table(rows),
            mode=mode,
            partition_by=partition_by,
            storage_options=self.options,
            **settings,
        )

    def add_column(self, name, column, value):
        found = self.read(name)
        self.write(
            name, found.append_column(column, pa.repeat(value, len(found))), "overwrite", schema_mode="overwrite"
        )

    def drop_column(self, name, column):
        self.write(name, self.read(name).drop_columns(column), "overwrite", schema_mode="overwrite")

    def empty(self, name):
        self.table(name).delete()

    def restore(self, name, version):
        self.table(name).restore(version)

    def maintain(self, name):
        """Compact it, and leave nothing of its past."""
        table = self.table(name)
        table.optimize.compact()
        table.alter.set_table_properties({"delta.logRetentionDuration": "interval 0 seconds"})
        table.vacuum(0, dry_run=False, enforce_retention_duration=False, full=True)
        table.create_checkpoint()
        table.cleanup_metadata()
        assert len(list(self.table(name).history())) == 1

    def drop(self, name):
        self.remove(self.location(name))

    def forget(self, name):
        self.remove(f"{self.location(name)}/_puppi")


class Iceberg(Lake):
    type, field, function = "iceberg", "table", "iceberg"

    def __init__(self, folder, server=None):
        super().__init__(folder, server)
        self.properties = {"uri": f"sqlite:///{self.folder}/catalog.db", "warehouse": self.root}
        self.properties |= {"s3.endpoint": self.endpoint} if server else {}
        self.config = {"name": "lake", "properties": self.properties}

    @property
    def catalog(self):
        from pyiceberg.catalog import load_catalog

        keys = {f"client.{name.replace('_', '-')}": value for name, value in self.secrets.items()}
        return load_catalog("lake", **self.properties, **keys, **{"client.region": "us-east-1"})

    def place(self, name):
        return name if "." in name else f"shop.{name}"

    def default(self, environment, stable_name):
        return f"{environment}_{'.'.join(stable_name)}"

    def location(self, name):
        return self.table(name).location()

    def table(self, name):
        return self.catalog.load_table(self.place(name))

    def read(self, name):
        return self.table(name).scan().to_arrow()

    def types(self, name):
        return {field.name: str(field.type).replace("large_", "") for field in self.table(name).schema().as_arrow()}

    def files(self, name):
        return {task.file.file_path for task in self.table(name).scan().plan_files()}

    def partitions(self, name):
        return [field.name for field in self.table(name).spec().fields]

    def version(self, name):
        return self.table(name).current_snapshot().snapshot_id

    def write(self, name, rows, mode="append", partition_by=None):
        rows, catalog = pa.table(rows), self.catalog
        if not catalog.table_exists(self.place(name)):
            catalog.create_namespace_if_not_exists("shop")
            with catalog.create_table(self.place(name), rows.schema).update_spec() as update:
                for column in partition_by or ():
                    update.add_identity(column)
        getattr(self.table(name), mode)(rows)

    def add_column(self, name, column, value):
        found = self.read(name)
        found = found.append_column(column, pa.repeat(value, len(found)))
        with self.table(name).update_schema() as update:
            update.union_by_name(pa.schema([found.schema.field(column)]))
        self.write(name, found, "overwrite")

    def drop_column(self, name, column):
        with self.table(name).update_schema() as update:
            update.delete_column(column)

    def empty(self, name):
        self.table(name).delete()

    def restore(self, name, version):
        self.table(name).manage_snapshots().set_current_snapshot(version).commit()

    def maintain(self, name):
        self.write(name, self.read(name), "overwrite")
        table = self.table(name)
        table.maintenance.expire_snapshots().by_ids([each.snapshot_id for each in table.snapshots()[:-1]]).commit()
        assert len(self.table(name).snapshots()) == 1

    def drop(self, name):
        self.catalog.drop_table(self.place(name))

    def forget(self, name):
        self.table(name).transaction().remove_properties("puppi.receipt").commit_transaction()


def lake_suite(kind, server=None):
    """Make the conformance tests for a class of lake, on the S3 server with this fixture's name."""
    lakes = []

    def config(request):
        lakes[:] = [kind(request.getfixturevalue("tmp_path"), server and request.getfixturevalue(server))]
        return lakes[0].config

    def name_of(address, environment=None):
        return address.path or address.table or lakes[0].default(environment.name, address.stable_name)

    def read(connection, address, columns):
        texts = [column.name for column in columns if column.type == "json"]
        rows = Rows(lakes[0].read(name_of(address)).to_reader()).rows
        return [row | {name: row[name] and json.loads(row[name]) for name in texts} for row in rows]

    return target_suite(
        kind.type,
        config,
        lambda request: lakes[0].secrets,
        **{kind.field: "shop.{name}"},
        read=read,
        drop=lambda _, *place: lakes[0].drop(name_of(*place)),
        forget=lambda _, *place: lakes[0].forget(name_of(*place)),
        drop_column=lambda _, *place: lakes[0].drop_column(name_of(*place), "note"),
    )
