import pytest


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
