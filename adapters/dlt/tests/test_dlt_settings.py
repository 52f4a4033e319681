import json

import pytest

from support.projects import mentions

CRM = """
    import dlt
    import puppi_adapter_dlt as adapter

    @dlt.source
    def crm(api_key: str = dlt.secrets.value, size: int = dlt.config.value, region="us"):
        @dlt.resource(write_disposition="replace")
        def tickets():
            print("using", api_key)
            yield {"length": len(api_key), "size": size + 1, "region": region}
        return tickets
"""


@pytest.mark.parametrize(
    "secrets",
    ['{"api_key": "hush-hush"}', '{"sources.crm.api_key": "hush-hush"}', '[sources.crm]\napi_key = "hush-hush"'],
)
def test_settings_come_from_the_connection_and_secrets_go_nowhere(project, secrets):
    project.connect("dlt", "dlt", {"config": {"size": "2"}}, {"secrets": secrets})
    project.declare(CRM, 'adapter.source("crm", lambda: crm(region="eu"), connection="dlt")')
    output = str(project.puppi("run")) + str(project.puppi("logs"))
    assert ("using ***" in output, project.tuples("crm/tickets")) == (True, [(9, 3, "eu")])
    holders = [path.name for path in project.root.rglob("*") if path.is_file() and b"hush" in path.read_bytes()]
    assert (holders, "hush" in output) == (["bindings.local.json"], False)
    project.connect("dlt", "dlt", {"config": {"size": 2}}, {"secrets": secrets.replace("hush", "shhh")})
    assert project.run() == {"crm/tickets": "unchanged"}


@pytest.mark.processes
def test_dlts_files_and_variables_do_not_stand_in_for_the_connection(project):
    project.connect("dlt", "dlt", {"config": {"size": 2}})
    project.declare(CRM, 'adapter.source("crm", crm(), connection="dlt")')
    assert mentions(project.fails("build"), "`api_key`", "uncalled, or in a lambda")
    project.write(".dlt/secrets.toml", 'api_key = "hush-hush"')
    project.variables["SIZE"] = "2"
    said = project.fails("build")
    assert mentions(said, "'api_key' from secrets.toml", "uncalled, or in a lambda")
    project.edit("crm(),", "crm,")
    project.variables["API_KEY"] = "hush-hush"
    said += project.fails("run")
    assert mentions(said, "no value for `api_key`", "connection 'dlt'", "sources.pipeline.crm.api_key")
    assert "hush" not in said


@pytest.mark.parametrize(
    ("connection", "config", "secrets", "message"),
    [
        (None, {}, "{}", "Give the asset a `connection` of type dlt"),
        ("warehouse", {}, "{}", "must be of type dlt"),
        ("dlt", {"api_key": "x", "size": 1}, "{}", "Move it from `config` to `secrets`"),
        ("dlt", [1], "{}", "must be a JSON object"),
        ("dlt", {}, "hush-hush", "must be a JSON object or TOML"),
        ("dlt", {"a": 1, "a.b": 2}, "{}", "sets a.b twice"),
    ],
)
def test_wrong_settings(project, connection, config, secrets, message):
    project.connect("dlt", "dlt", {"config": config}, {"secrets": secrets})
    project.declare(CRM, f'adapter.source("crm", crm, connection={connection!r})')
    assert message in project.fails("run")


def test_a_setting_that_comes_too_late_is_not_ignored(project):
    project.connect("dlt", "dlt", {"config": {"sources.region": "eu"}})
    project.declare(CRM, 'adapter.source("crm", crm("key", 1).with_resources("tickets"), connection="dlt")')
    assert mentions(project.fails("run"), "sets 'region'", "in a lambda")
    project.edit("1).with_resources", '1, "asia").with_resources')
    project.run()
    assert project.tuples("crm/tickets") == [(3, 2, "asia")]


def test_two_assets_of_one_resource_each_get_their_own_connection(project):
    for name in ("north", "south"):
        project.connect(name, "dlt", {"config": {"shop": name, "at": {"initial_value": len(name) + (name == "south")}}})
    project.declare("""
        import dlt
        import puppi_adapter_dlt as adapter

        @dlt.resource
        def orders(shop=dlt.config.value, at=dlt.sources.incremental("at", 0)):
            telemetry = dlt.current.run_context().runtime_config.dlthub_telemetry
            yield {"shop": shop, "at": 9, "from": at.start_value, "telemetry": telemetry}

        for name in ("north", "south"):
            adapter.resource(f"{name}/orders", orders, connection=name)
    """)
    project.run("--jobs", "1")
    assert project.tuples("north/orders") + project.tuples("south/orders") == [
        ("north", 9, 5, False),
        ("south", 9, 6, False),
    ]


def test_hints_that_depend_on_settings_must_be_deferred(project):
    project.connect("dlt", "dlt", {"config": {"how": "replace"}}, {"secrets": json.dumps({"credentials": "sqlite://"})})
    project.declare("""
        import dlt
        from dlt.sources.credentials import ConnectionStringCredentials
        import puppi_adapter_dlt as adapter

        @dlt.source
        async def crm(how="append", credentials: ConnectionStringCredentials = dlt.secrets.value):
            return dlt.resource([{"driver": credentials.drivername}], name="a b/c", write_disposition=how)

        adapter.source("crm", crm, connection="dlt")
    """)
    assert mentions(project.fails("run"), "were `append`, and became `replace`", "deferred=True")
    project.edit('"dlt")', '"dlt", deferred=True, resources=["a b/c"])')
    assert [project.run(), project.run()] == [{"crm/a_b_c": "materialized"}, {"crm/a_b_c": "unchanged"}]
    assert len(project.rows("crm/a_b_c")) == 1


@pytest.mark.parametrize("given", ["filed", "filed()", "lambda: filed(), resources=['rows'], deferred=True"])
def test_a_schema_file_beside_a_source_is_refused(project, given):
    from dlt import Schema

    project.declare(
        CRM,
        """
        @dlt.source
        def filed():
            return dlt.resource([{"id": 1}], name="rows")
        """,
        f'adapter.source("s", {given})',
    )
    file = project.write("src/filed.schema.yaml", Schema("filed").to_pretty_yaml())
    assert "hints from filed.schema.yaml" in project.fails("build")
    file.unlink()
    assert project.run() == {"s/rows": "materialized"}
