"""Real servers on loopback and free ports, and a proxy that can fail between them and Puppi."""

import contextlib
import glob
import json
import os
import pwd
import select
import shutil
import signal
import socket
import ssl
import subprocess
import sys
import tempfile
import threading
import time
import uuid
from pathlib import Path
from urllib.parse import quote

import pytest

HOST = "127.0.0.1"
PASSWORD = "pg-s3cret/with@signs"
# The settings of a Postgres that tables are replicated from.
LOGICAL = ("wal_level=logical", "max_replication_slots=20", "wal_writer_delay=10ms")
KEYS = {"access_key_id": "test-key-id", "secret_access_key": "test-s3cret-key"}


def missing(reason):
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def free_ports(count):
    with contextlib.ExitStack() as stack:
        return [stack.enter_context(socket.create_server((HOST, 0))).getsockname()[1] for _ in range(count)]


def wait_for(condition, seconds=180):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "It did not happen in time."
        time.sleep(0.02)
    return found


def is_gone(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", pid], capture_output=True, text=True, check=False).stdout
    return state.strip()[:1] in ("", "Z")


@contextlib.contextmanager
def running(command, folder, is_ready, stop=signal.SIGKILL, **options):
    log = Path(folder, "log")
    with log.open("wb") as output:
        process = subprocess.Popen(
            list(map(str, command)), stdin=subprocess.DEVNULL, stdout=output, stderr=output, cwd=folder, **options
        )

    def answers():
        assert process.poll() is None, log.read_text()
        with contextlib.suppress(Exception):
            return is_ready() or True

    try:
        wait_for(answers)
        yield
    finally:
        process.send_signal(stop)
        process.wait()


class Database:
    def __init__(self, port, name):
        self.config = {"host": HOST, "port": port, "database": name, "user": "puppi", "sslmode": "disable"}
        self.secrets = {"password": PASSWORD}

    def connect(self, **options):
        import psycopg

        config = {"dbname" if name == "database" else name: value for name, value in self.config.items()}
        return psycopg.connect(**config | self.secrets | {"client_encoding": "utf8"} | options, autocommit=True)

    def sql(self, statement):
        with self.connect() as connection:
            cursor = connection.execute(statement.encode())
            return cursor.fetchall() if cursor.description else None

    @property
    def url(self):
        return f"postgresql://puppi:{quote(PASSWORD, '')}@{HOST}:{self.config['port']}/{self.config['database']}"

    def as_new_user(self):
        """Gives the database as a user who has every grant on it, and owns nothing."""
        other = Database(self.config["port"], self.config["database"])
        other.config["user"] = user = f"u{uuid.uuid4().hex[:12]}"
        self.sql(f"""
            create role {user} login password '{PASSWORD}'; grant all on database {self.config["database"]} to {user};
            grant all on schema public to {user}; grant all on all tables in schema public to {user}
        """)
        return other

    def sibling(self, encoding=None):
        options = f"encoding '{encoding}' template template0" if encoding else ""
        self.sql(f"create database {(name := f'd{uuid.uuid4().hex[:12]}')} {options}")
        return Database(self.config["port"], name)


def unprivileged(folder):
    """Gives the options that start a process as another user than root, who then owns the folder."""
    if os.geteuid():
        return {}
    nobody = pwd.getpwnam("nobody")
    os.chown(folder, nobody.pw_uid, nobody.pw_gid)
    return {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}


@contextlib.contextmanager
def postgres(*settings):
    folders = [*os.get_exec_path(), *sorted(glob.glob("/usr/lib/postgresql/*/bin"), reverse=True)]  # noqa: PTH207
    if not (initdb := shutil.which("initdb", path=os.pathsep.join(folders))):
        missing("PostgreSQL's initdb is neither on PATH nor in /usr/lib/postgresql. Install the package postgresql.")
    with tempfile.TemporaryDirectory(prefix="puppi-pg-") as folder:
        Path(folder, "password").write_text(PASSWORD)
        certificate = f"openssl req -x509 -newkey rsa:2048 -nodes -keyout key -out cert -subj /CN={HOST}"
        user = unprivileged(folder)
        setup = [
            initdb,
            *[
                "-D",
                "data",
                "-U",
                "puppi",
                "-A",
                "md5",
                "--pwfile",
                "password",
                "-E",
                "UTF8",
                "--no-locale",
                "--no-sync",
            ],
        ]
        for command in (setup, certificate.split()):
            subprocess.run(command, cwd=folder, check=True, capture_output=True, **user)
        admin = Database(free_ports(1)[0], "postgres")
        admin.certificate, admin.key = f"{folder}/cert", f"{folder}/key"
        # The zone and the date style are unusual on purpose: nothing may depend on them.
        usual = [f"listen_addresses={HOST}", "unix_socket_directories=", "timezone=Asia/Kathmandu", "datestyle=SQL,DMY"]
        tls = ["ssl=on", f"ssl_cert_file={folder}/cert", f"ssl_key_file={folder}/key"]
        command = [Path(initdb).resolve().with_name("postgres"), "-D", "data", "-p", admin.config["port"]]
        command += [f"--{setting}" for setting in (*usual, *tls, *settings)]
        with contextlib.ExitStack() as stack:

            def start():
                stack.enter_context(running(command, folder, lambda: admin.sql("select 1"), signal.SIGQUIT, **user))

            admin.start, admin.stop, admin.data = start, stack.close, Path(folder, "data")
            start()
            yield admin


@contextlib.contextmanager
def pgbouncer(database, mode="transaction", **settings):
    """Gives the database as it is reached through a pooler, which hands out several sessions in turn."""
    if not (program := shutil.which("pgbouncer", path=os.pathsep.join([*os.get_exec_path(), "/usr/sbin"]))):
        missing("PgBouncer is not on PATH. Install the package pgbouncer.")
    pooled = Database(free_ports(1)[0], database.config["database"])
    usual = {"listen_addr": HOST, "listen_port": pooled.config["port"], "unix_socket_dir": "", "pool_mode": mode}
    usual |= {"auth_type": "md5", "auth_file": "users", "server_round_robin": 1, "server_tls_sslmode": "disable"}
    lines = ["[databases]", f"* = host={HOST} port={database.config['port']}", "[pgbouncer]"]
    lines += [f"{name} = {value}" for name, value in (usual | settings).items()]
    with tempfile.TemporaryDirectory(prefix="puppi-pgbouncer-") as folder:
        Path(folder, "users").write_text(f'"puppi" "{PASSWORD}"\n')
        Path(folder, "pgbouncer.ini").write_text("\n".join([*lines, ""]))
        with running([program, "pgbouncer.ini"], folder, lambda: pooled.sql("select 1"), **unprivileged(folder)):
            with contextlib.ExitStack() as stack:
                for _ in range(min(3, settings.get("default_pool_size", 3)) * (mode == "transaction")):
                    stack.enter_context(stack.enter_context(pooled.connect()).transaction())
            yield pooled


@contextlib.contextmanager
def mariadb():
    """Gives the URL of its server."""
    import pymysql

    path = os.pathsep.join([*os.get_exec_path(), "/usr/sbin"])
    if not all(programs := [shutil.which(name, path=path) for name in ("mariadb-install-db", "mariadbd")]):
        missing("MariaDB is not on PATH. Install the package mariadb-server.")
    with tempfile.TemporaryDirectory() as folder:
        port = free_ports(1)[0]
        common = [
            "--no-defaults",
            f"--datadir={folder}/data",
            "--innodb-log-file-size=8M",
            f"--user={pwd.getpwuid(os.geteuid()).pw_name}",
        ]
        subprocess.run(
            [programs[0], *common, "--auth-root-authentication-method=normal"], check=True, capture_output=True
        )
        command = [programs[1], *common, f"--port={port}", f"--bind-address={HOST}", f"--socket={folder}/socket"]
        with running(command, folder, lambda: pymysql.connect(host=HOST, port=port, user="root").close()):
            yield f"mariadb+pymysql://root@{HOST}:{port}"


@contextlib.contextmanager
def mysql(program):
    """Gives the URL of a server of MySQL itself."""
    import pymysql

    with tempfile.TemporaryDirectory() as folder:
        port = free_ports(1)[0]
        common = [program, "--no-defaults", f"--datadir={folder}/data", f"--user={pwd.getpwuid(os.geteuid()).pw_name}"]
        subprocess.run([*common, "--initialize-insecure"], check=True, capture_output=True)
        command = [*common, f"--port={port}", f"--bind-address={HOST}", f"--socket={folder}/socket", "--mysqlx=off"]
        with running(command, folder, lambda: pymysql.connect(host=HOST, port=port, user="root").close()):
            yield f"mysql+pymysql://root@{HOST}:{port}"


class S3:
    def __init__(self, port):
        import boto3
        from botocore.config import Config

        self.port, self.secrets = port, KEYS
        self.api = boto3.client(
            "s3",
            "us-east-1",
            endpoint_url=f"http://{HOST}:{port}",
            config=Config(retries={"total_max_attempts": 1}),
            **{f"aws_{name}": value for name, value in KEYS.items()},
        )

    def prepare(self):
        with contextlib.suppress(self.api.exceptions.BucketAlreadyExists, self.api.exceptions.BucketAlreadyOwnedByYou):
            self.api.create_bucket(Bucket="lake")
        self.api.put_object(Bucket="lake", Key="ready", Body=b"x" * 2000)

    def new_config(self):
        endpoint = f"http://{HOST}:{self.port}"
        return {
            "bucket": "lake",
            "prefix": f"{uuid.uuid4().hex[:8]}/a=b c",
            "region": "us-east-1",
            "endpoint_url": endpoint,
        }


@contextlib.contextmanager
def moto():
    server = S3(free_ports(1)[0])
    command = [sys.executable, "-m", "moto.server", "-H", HOST, "-p", server.port]
    with tempfile.TemporaryDirectory() as folder, running(command, folder, server.prepare):
        yield server


@contextlib.contextmanager
def seaweedfs():
    if not (weed := shutil.which("weed")):
        missing("SeaweedFS's weed is not on PATH. Install seaweedfs from conda-forge.")
    names = [f"{part}.port{kind}" for part in ("s3", "master", "volume", "filer") for kind in ("", ".grpc")]
    ports = dict(zip([*names, "s3.port.iceberg"], free_ports(len(names) + 1), strict=True))
    server = S3(ports["s3.port"])
    server.catalog_port = ports["s3.port.iceberg"]
    with tempfile.TemporaryDirectory() as folder:
        keys = {"accessKey": KEYS["access_key_id"], "secretKey": KEYS["secret_access_key"]}
        identity = {"name": "test", "credentials": [keys], "actions": ["Admin", "Read", "List", "Write"]}
        Path(folder, "s3.json").write_text(json.dumps({"identities": [identity]}))
        command = [weed, "server", "-s3", "-dir=.", f"-ip={HOST}", f"-ip.bind={HOST}", "-s3.config=s3.json"]
        command += ["-master.telemetry=false", "-master.volumeSizeLimitMB=64", "-volume.max=64"]
        with running([*command, *(f"-{name}={port}" for name, port in ports.items())], folder, server.prepare):
            yield server


@contextlib.contextmanager
def chromium():
    if not (program := shutil.which("chromium") or shutil.which("chromium-browser")):
        missing("Chromium is not installed.")
    from playwright.sync_api import sync_playwright

    quiet = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
    quiet += ["--disable-gpu", "--no-proxy-server", f"--host-resolver-rules=MAP * ~NOTFOUND , EXCLUDE {HOST}"]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=quiet)


class Cluster(contextlib.ExitStack):
    """A `dask scheduler` and its workers, each in a folder of its own."""

    def __init__(self, workers, protocol="tcp", **variables):
        super().__init__()
        self._env, self._protocol = os.environ | variables, protocol
        self.address = f"{protocol}://{HOST}:{(port := free_ports(1)[0])}"
        self.flags = ["--executor", "dask", "--scheduler", self.address]
        self.scheduler = self._start("scheduler", "--port", port)
        self.workers = [self.add_worker() for _ in range(workers)]

    def add_worker(self):
        return self._start("worker", self.address, "--nthreads", 1, "--no-nanny", "--local-directory", ".")

    def wait(self):
        for worker in self.workers:
            wait_for(lambda worker=worker: "Registered to" in worker.log.read_text())
        return self

    def _start(self, *arguments):
        folder = self.enter_context(tempfile.TemporaryDirectory(prefix="puppi-dask-"))
        command = [sys.executable, "-m", "dask", *arguments, "--host", HOST, "--protocol", self._protocol]
        command += ["--no-dashboard", "--dashboard-address", f"{HOST}:0"]
        with (log := Path(folder, "log")).open("wb") as output:
            process = subprocess.Popen(list(map(str, command)), cwd=folder, env=self._env, stdout=output, stderr=output)
        self.enter_context(process)
        self.callback(process.kill)
        process.log = log
        return process


class Proxy:
    """Passes connections on to a test's server. It drops each that sends more than `limit` bytes.

    Given the files of a certificate and its key, it speaks TLS to its clients.
    """

    def __init__(self, port, *tls_files):
        self._to, self.limit, self._tls = port, None, None
        if tls_files:
            self._tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            self._tls.load_cert_chain(*tls_files)
        self._listener = socket.create_server((HOST, 0))
        self.port = self._listener.getsockname()[1]
        threading.Thread(target=self._accept, daemon=True).start()

    def close(self):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                threading.Thread(target=self._pass, args=[self._listener.accept()[0]], daemon=True).start()

    def _pass(self, client):
        sent = 0
        with (
            contextlib.suppress(OSError),
            self._tls.wrap_socket(client, server_side=True) if self._tls else client as client,
            socket.create_connection((HOST, self._to)) as server,
        ):
            for side in (client, server):
                side.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while data := (side := select.select([client, server], [], [])[0][0]).recv(65_536):
                sent += len(data) * (side is client)
                if self.limit is not None and sent > self.limit:
                    break
                (server if side is client else client).sendall(data)
