"""Assets that a plugin generates, and what a producer says that their rows follow from."""

import pytest

from support.projects import mentions

PLUGIN = """
    import os
    from puppi import hookimpl
    from puppi.plugin import Producer

    class Lines(Producer):
        name = "lines"

        def produce(self, ctx, production):
            word, said = production.files.read("words/" + production.options["file"]).decode(), production.provenance
            said.variables["WORD_END"] = os.environ.get("WORD_END")
            said.unrepeatable = "it says so" if word == "again" else None
            ctx.emit({"word": word + os.environ.get("WORD_END", "")})

    @hookimpl
    def puppi_producers():
        return [Lines()]
"""
PIPELINE = """
    import os
    from puppi import model
    from puppi.plugin import generate

    @generate
    def words(build):
        with (build.cache / "calls").open("a") as calls:
            calls.write(".")
        for word in ("once", "again"):
            build.bundle(f"words/{word}", word.encode())
            asset = model(f"w/{word}", producer="lines", options={"file": word}, tags=["word", word])
            build.locate(asset, f"{word}.txt:3")
        build.warn("a.txt", "on " + build.connection_type(build.storage_of()))
"""


def test_a_generated_asset_runs_from_the_bundle_and_follows_what_it_read(installed):
    installed.add("plugins", "lines", PLUGIN)
    project = installed.project()
    project.write("src/pipeline.py", PIPELINE)

    def run(*selection):
        return {each["asset"]: (each["status"], each["note"]) for each in project.json("run", *selection)["attempts"]}

    assert run("tag:w*").keys() == {"w/once", "w/again"}
    assert (project.root / ".puppi/cache/calls").read_text() == "."
    second = run()
    assert (second["w/once"][0], second["w/again"][0]) == ("skipped", "unchanged")
    assert "it always runs, since it says so" in second["w/again"][1]
    project.variables["WORD_END"] = "!"
    assert run("tag:once") == {"w/once": ("materialized", "the variable WORD_END changed")}
    assert project.json("show", "w/once") == [{"word": "once!"}]


def test_the_build_reports_what_a_generator_finds(project):
    project.declare("""
        from puppi.plugin import generate

        def first(build):
            build.locate(model("w/a", run=lambda ctx: []), "a.txt:3")
            build.error("b.txt:4", "It is wrong.")

        generate(first)
        generate(lambda build: build.bundle("../c", b""))
    """)
    assert mentions(project.fails("build"), "a.txt:3: 'w/a': A generated asset", "b.txt:4: It is wrong.", "'../c'")


@pytest.mark.parametrize(
    ("pattern", "keys"), [("tag:a+", ["m/a", "m/b"]), ("+tag:b c", ["m/a", "m/b"]), ("tag:a", ["m/a"])]
)
def test_a_tag_selects(project, pattern, keys):
    project.declare("""
        model("m/a", sql="select 1 as n", tags="a")
        model("m/b", sql='select * from {{ input("m/a") }}', tags=["b c"])
    """)
    assert [step["asset"] for step in project.json("plan", pattern)] == keys
    assert "tag:a" in project.fails("plan", "tag:aa")
