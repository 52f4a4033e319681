"""A destination's `options`, and the example of a new project, as a plugin offers them."""

import json

from support.projects import Pipeline, mentions

PLUGIN = """
    import json, pathlib
    from puppi import PuppiError, adapter, hookimpl
    from puppi.plugin import Target

    class Note(Target):
        def __init__(self, address): self.address = address
        def __str__(self): return "note"
        def receipt(self): return None
        def deliver(self, *_): pathlib.Path("note").write_text(json.dumps(self.address.options))

    @hookimpl
    def puppi_connectors(): return [adapter(type="note", client=dict, config_schema={}, secret_fields=[])]

    @hookimpl
    def puppi_target(connection, address): return Note(address) if connection.type == "note" else None

    @hookimpl
    def puppi_target_options(type, address, columns):
        if type == "note" and address.options.get("sizes") == []:
            raise PuppiError(f"No sizes for {columns}.")
        return ["sizes"] if type == "note" else None

    @hookimpl
    def puppi_example(type):
        return "from puppi import *\\nsource('my/own', run=lambda ctx: [])" if type == "note" else None
"""


def declare(project, connection, options, source='schema=cols(id="integer")'):
    project.declare(
        f'source("s/a", {source}, run=lambda ctx: [{{"id": 1}}])',
        f'\ndestination("d/a", from_="s/a", connection="{connection}", write="replace", options={options})',
    )


def test_options_are_checked_at_build_and_reach_the_target(installed, tmp_path):
    installed.add("adapters", "note", PLUGIN)
    project = Pipeline(tmp_path / "project")
    project.processes, project.variables["PYTHONPATH"] = True, str(tmp_path / "site")
    project.connect("note", "note")
    declare(project, "note", {"sizes": (1, 2)})
    project.run()
    assert json.loads((project.root / "note").read_text()) == {"sizes": [1, 2]}
    assert json.loads(next(project.root.rglob("manifest.json")).read_text())["manifest_version"] == 2
    declare(project, "note", {"sizes": []})
    assert mentions(project.fails("build"), "pipeline.py:", "No sizes for ['id']")
    declare(project, "note", {"sizes": []}, 'schema=cols(id="integer"), allow_extra=True')
    assert "No sizes for None" in project.fails("build")
    assert "puppi assets" in project.puppi("init", "new", "--adapter", "note").out
    assert "my/own" in (project.root / "new/src/pipeline.py").read_text()


def test_an_option_that_nothing_declares_fails_the_build(project):
    declare(project, "warehouse", {"partition_by": ["id"]})
    assert mentions(project.fails("build"), "'filesystem' has no option 'partition_by'", "takes none")
    project.connect("other", "absent")
    declare(project, "other", {"partition_by": ["id"]})
    assert "Install puppi-adapter-absent, which would declare it" in project.fails("build")
    declare(project, "warehouse", '{"at": dt.date.today()}')
    assert "are not valid" in project.fails("build")
