import sys

import pytest


@pytest.fixture(autouse=True)
def _python_that_dbt_runs_on():
    if sys.version_info >= (3, 14):
        pytest.skip("dbt-core 1.11 does not run on this Python.")


@pytest.fixture
def shop(project):
    """Writes files of the dbt project `shop`, and declares it beside the source `app/orders`, which a test feeds."""

    def write(files, arguments=None):
        if arguments is not None:
            project.declare(
                "import puppi_adapter_dbt as dbt",
                'source("app/orders", run=lambda ctx: fed())',
                f'dbt.project("shop", **{ {"sources": {"app.orders": "app/orders"}} | arguments!r})',
            )
        for name, text in files.items():
            project.write(f"shop/{name}", text)

    write(
        {
            "dbt_project.yml": "name: shop\nprofile: shop\nmodels: {+materialized: table}\n",
            "models/sources.yml": "sources: [{name: app, tables: [{name: orders}]}]",
        },
        {},
    )
    project.feed([{"id": 1, "cents": 5}])
    return write
