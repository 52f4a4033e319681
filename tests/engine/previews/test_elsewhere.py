"""Previews through a server and on S3, and what they leave alone of the world outside."""

import pytest

from support.previews import SHOP, counts, orders, preview, promote
from support.projects import mentions
from support.tokens import Service

TRIPLE = "amount * 2", "amount * 3"
HOSTILE = """select '<img src=x> @team | [a](b)' as v, 1 as "`*|<b>" """
DIFFS = {"core/order": (0, 0, 3), "core/total": (1, 1, 0)}


@pytest.mark.parametrize("state", ["sqlite", pytest.param("postgres", marks=pytest.mark.long)])
def test_through_a_server(project, serve, request, state):
    project.connect("out", "filesystem", {"root": "out"})
    project.declare(f"fed = lambda: {orders(1, 2, 3)!r}", SHOP)
    project.edit('cursor="id"', 'cursor="id", schedule={"cron": "0 0 1 1 *"}')
    project.edit('"core/total", sql', '"core/total", visibility="public", sql')
    server = serve(*["--state", request.getfixturevalue("db").url] if state == "postgres" else ()).host(project)
    project.run()
    project.edit(*TRIPLE)
    tokens = {scope: project.json("token", "create", "--scope", scope)["token"] for scope in ("read", "public")}
    for command in (["preview", "fix", "--base", "dev"], ["env", "promote", "fix"], ["env", "drop", "dev", "--yes"]):
        assert "admin" in str(project.start(*command, PUPPI_API_TOKEN=tokens["read"]).result())

    assert counts(preview(project)[1]) == DIFFS
    assert {each["name"]: each["base"] for each in project.json("env", "list")} == {"dev": None, "fix": "dev"}
    assert project.json("assets", "shop/orders", "--env", "fix")[0]["next_fire_at"] is None
    public = {"Authorization": f"Bearer {tokens['public']}"}
    reads = (server.api.get(f"/environments/{name}/rows/core/total", headers=public) for name in ("dev", "fix"))
    assert [each.status_code for each in reads] == [200, 403]

    assert (promote(project), project.tuples("core/total")) == ((["core/order", "core/total"], {}), [(180,)])
    project.json("env", "drop", "fix", "--yes")
    assert [key for key, status in project.run().items() if status == "materialized"] == ["out/total"]


@pytest.mark.parametrize("kind", ["moto", "seaweedfs"])
def test_on_s3(project, connect, kind):
    connect("warehouse", kind)
    project.connect("out", "filesystem", {"root": "out"})
    project.declare(SHOP)
    project.load(orders(1, 2, 3))
    project.edit(*TRIPLE)
    assert counts(preview(project)[1]) == DIFFS
    assert promote(project)[0] == ["core/order", "core/total"]
    project.json("env", "drop", "fix", "--yes")
    assert project.tuples("core/total") == [(180,)]


def test_a_rotated_secret_is_written_back_to_the_base(project, tmp_path):
    Service(project, tmp_path).declare()
    project.run()
    assert preview(project, "s/a")[0].keys() == {"s/a"}
    project.json("env", "drop", "fix", "--yes")
    assert project.run().keys() == {"s/a"}


def test_markdown_keeps_text_as_text_and_has_no_rows_unless_asked(project):
    project.declare("""model("m/a", sql="select 'plain' as v")""")
    project.run()
    project.declare(f"model('m/a', sql={HOSTILE!r})")
    bare, full = (
        project.puppi("preview", "fix", "--format", "markdown", *more).out for more in ([], ["--samples", "1"])
    )
    assert bare.startswith("### Preview") and "img" not in bare and "plain" not in bare
    assert mentions(full, "`plain`", "&#60;img src", "&#96;&#42;&#124;")
    assert not any(part in full for part in ("<img", "@team", "[a]", "<b>"))
