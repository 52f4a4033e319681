import pytest

from support.lakes import Delta, Iceberg


@pytest.fixture(params=[Delta, Iceberg], ids=lambda kind: kind.type)
def kind(request):
    return request.param


@pytest.fixture
def lake(project, kind, tmp_path, request):
    """A local lake of each format, or with a parameter one on that S3 server. It is bound as `lake`."""
    server = getattr(request, "param", None)
    return kind(tmp_path, server and request.getfixturevalue(server)).bind(project)


@pytest.fixture(params=["files", pytest.param("postgres", marks=pytest.mark.long)])
def stored(project, connect, request):
    """The project, for each SQL engine. Postgres is left to the long suite."""
    connect("warehouse", request.param)
    return project
