import contextlib
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from puppi.testing import FakeServer
from support import engines, forking, servers
from support.projects import Pipeline

for name in [name for name in os.environ if name.startswith(("PUPPI_", "PG", "AWS_", "OTEL_"))]:
    del os.environ[name]
os.environ |= {"AWS_EC2_METADATA_DISABLED": "true", "NO_PROXY": "127.0.0.1", "no_proxy": "127.0.0.1"}
os.environ |= {"OPENBLAS_NUM_THREADS": "1"}
os.environ |= {"AWS_CONFIG_FILE": os.devnull, "AWS_SHARED_CREDENTIALS_FILE": os.devnull}


# Other packages' plugins, which take seconds to load in each pytest that a test starts.
os.environ["PYTEST_ADDOPTS"] = " ".join(
    f"-p no:{name}" for name in ("singer_testing", "faker", "schemathesis", "anyio")
)

# Only with --thorough, to keep the usual run within ten minutes. Each repeats on one more server a test that does run.
REPEATS = """
    test_a_rollback_killed_at_every_boundary[postgres]
    test_a_worker_that_outlives_its_engine_does_no_harm[postgres-source]
    test_runs_killed_at_random[postgres]
    test_a_failing_server_gives_one_clear_error[seaweedfs-out]
    test_each_way_to_deliver[sqlite]
    test_a_backfill_resumes_and_then_does_no_work[postgres]
    test_one_key_is_quarantined_alone[postgres]
    test_one_period_rolls_back_with_its_downstream[files]
    test_what_a_running_attempt_reads_is_kept[postgres]
    test_what_has_no_matching_version_is_rebuilt_or_stays_stale[postgres]
    test_diff_counts_duplicates_without_a_key[postgres]
    test_a_drop_folder[postgres]
    test_gc_killed_at_every_boundary[files]
    test_a_worker_that_outlives_its_engine_does_no_harm[files-delivery]
    test_four_runs_and_a_gc_at_once_equal_one_run[postgres]
    test_the_engine_agrees_with_a_naive_model[postgres]
    test_a_failing_server_gives_one_clear_error[seaweedfs-warehouse]
    test_an_existing_table_is_never_given_a_changed_value[sqlite]
    test_a_table_and_a_query_as_sources[mariadb]
    test_runs_keep_the_history_bounded[files]
    test_diff[postgres]
"""


def pytest_addoption(parser):
    parser.addoption("--thorough", action="store_true", help="Every kill, far more histories, and the slower repeats.")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    if not config.getoption("thorough"):
        items[:] = [
            item for item in items if not item.get_closest_marker("thorough") and item.name not in REPEATS.split()
        ]
    # The longest go first, so that no process is left with one at the end.
    items.sort(key=lambda item: not re.search("every_boundary|naive_model|real_ticks", item.name))
    # SeaweedFS is slow to start, so only one of the parallel processes does.
    for item in items:
        if "seaweedfs" in item.nodeid.lower():
            item.add_marker(pytest.mark.xdist_group("seaweedfs"))
        # So is a module whose tests share a server or a browser.
        elif item.path.stem in ("test_api", "test_console", "test_browser", "test_dask"):
            item.add_marker(pytest.mark.xdist_group(item.path.stem))


@pytest.fixture(scope="session")
def forks():
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "support.forking", f"{folder}/forks"]
        with subprocess.Popen(
            command, cwd=Path(__file__).parent / "tests", stdin=subprocess.PIPE, stdout=subprocess.PIPE
        ) as server:
            assert server.stdout.readline() == b"ready\n"
            os.environ[forking.ADDRESS] = command[-1]
            yield


@pytest.fixture(scope="session")
def postgres():
    with servers.postgres("fsync=off", "full_page_writes=off") as admin:
        yield admin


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
def thorough(request):
    return request.config.getoption("thorough")


@pytest.fixture
def db(postgres):
    return postgres.sibling()


@pytest.fixture
def proxy():
    with contextlib.ExitStack() as stack:
        yield lambda port: stack.enter_context(contextlib.closing(servers.Proxy(port)))


@pytest.fixture
def project(forks, tmp_path):
    found = Pipeline(tmp_path / "project")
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
