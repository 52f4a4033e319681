import contextlib
import os
import re
import types

import pytest

from puppi.testing import FakeServer
from support import engines, servers
from support.projects import Pipeline

for name in [name for name in os.environ if name.startswith(("PUPPI_", "PG", "AWS_", "OTEL_"))]:
    del os.environ[name]
os.environ |= {"AWS_EC2_METADATA_DISABLED": "true", "NO_PROXY": "127.0.0.1", "no_proxy": "127.0.0.1"}
# With this set, each new process would compile all its modules again, which triples a short command.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
os.environ |= {"OPENBLAS_NUM_THREADS": "1"}
os.environ |= {"AWS_CONFIG_FILE": os.devnull, "AWS_SHARED_CREDENTIALS_FILE": os.devnull}


# Other packages' plugins, which take seconds to load in each pytest that a test starts.
os.environ["PYTEST_ADDOPTS"] = " ".join(
    f"-p no:{name}" for name in ("singer_testing", "faker", "schemathesis", "anyio")
)

# The tests of one group run in one process, so that the slow server that they share starts once.
GROUPS = ("seaweedfs", "test_api", "test_console", "test_dask")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    # The longest go first, so that no process is left with one at the end.
    items.sort(key=lambda item: not re.search("real_ticks|killed_at|schemathesis", item.name))
    for item in items:
        # SeaweedFS is slow to start, and moto stands for S3 in the everyday tests.
        if "seaweedfs" in item.nodeid.lower():
            item.add_marker(pytest.mark.long)
        if group := next((group for group in GROUPS if group in item.nodeid.lower()), None):
            item.add_marker(pytest.mark.xdist_group(group))


def pytest_deselected(items):
    # xdist leaves these out of the summary, so each of its processes hands them back.
    for item in items:
        getattr(item.config, "workeroutput", {}).setdefault("deselected", []).append(item.nodeid)


def pytest_testnodedown(node):
    if deselected := getattr(node, "workeroutput", {}).get("deselected"):
        summary = node.config.pluginmanager.get_plugin("terminalreporter").stats
        summary["deselected"] = [types.SimpleNamespace(nodeid=name) for name in deselected]


@pytest.fixture(scope="session")
def postgres():
    with servers.postgres("fsync=off", "full_page_writes=off") as admin:
        yield admin


@pytest.fixture(scope="session")
def pgbouncer(postgres):
    """The same server, behind a pooler in transaction mode."""
    with servers.pgbouncer(postgres) as pooled:
        yield pooled


@pytest.fixture(scope="session")
def moto():
    with servers.moto() as server:
        yield server


@pytest.fixture(scope="session")
def seaweedfs():
    with servers.seaweedfs() as server:
        yield server


@pytest.fixture(scope="module")
def browser():
    with servers.chromium() as found:
        yield found


@pytest.fixture
def db(postgres):
    return postgres.sibling()


@pytest.fixture
def proxy():
    with contextlib.ExitStack() as stack:
        yield lambda port: stack.enter_context(contextlib.closing(servers.Proxy(port)))


@pytest.fixture
def project(request, tmp_path):
    found = Pipeline(tmp_path / "project")
    found.processes = bool(request.node.get_closest_marker("processes"))
    found.variables["XDG_STATE_HOME"] = str(tmp_path / "state")
    return found


@pytest.fixture
def puppi_project(project):
    return project


@pytest.fixture
def serve(project, tmp_path):
    """Starts a `puppi serve`, in a folder apart from the project."""
    with contextlib.ExitStack() as stack:

        def start(*arguments, folder="server", **variables):
            home = Pipeline(tmp_path / folder)
            home.variables = {"XDG_STATE_HOME": project.variables["XDG_STATE_HOME"], "PUPPI_API_TOKEN": engines.TOKEN}
            return stack.enter_context(contextlib.closing(engines.Server(home, "serve", *arguments, **variables)))

        yield start


@pytest.fixture
def web():
    """A loopback web server, whose `answer` a test sets."""
    with contextlib.ExitStack() as stack:
        yield lambda answer=None: stack.enter_context(FakeServer(answer))


@pytest.fixture
def connect(project, request):
    """Binds a connection of the project to `files`, `postgres`, `moto` or `seaweedfs`."""

    def bind(name, kind):
        bucket = None
        if kind == "files":
            project.connect(name, "filesystem", {"root": name})
        elif kind == "postgres":
            db = request.getfixturevalue("db")
            project.connect(name, "postgres", db.config, db.secrets)
        else:
            server = request.getfixturevalue(kind)
            project.connect(name, "s3", config := server.new_config(), server.secrets)
            bucket = server, config
        return bucket

    return bind


@pytest.fixture(params=["files", "postgres"])
def stored(project, connect, request):
    """The project, once for each SQL engine."""
    connect("warehouse", request.param)
    project.kind = request.param
    return project
