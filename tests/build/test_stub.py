import os
import subprocess
import sys

import pytest


def init(project, *arguments):
    for name in ("puppi.config.py", "bindings.local.json"):
        (project.root / name).unlink()
    project.json("init", ".", *arguments)


@pytest.mark.long
def test_the_stub_lets_mypy_catch_mistakes(project):
    init(project)
    wrong = [
        'ctx.input("shop/order")',
        'ctx.connection("warehose")',
        'ctx.connection("warehouse").lisst()',
        'ctx.emit([{"id": "one", "customer": "a", "cents": 1, "status": "paid"}])',
        'ctx.query("select 1", row_type=Order).rows[0].total',
    ]
    right = [
        'ctx.emit([{"id": 1, "customer": "a", "cents": 1, "status": "paid"}])',
        'ctx.emit(ctx.query("select 1").rows)',
        'ctx.connection("warehouse").list()',
    ]
    file = project.root / "src/pipeline.py"
    file.write_text("\n    ".join([file.read_text() + "\ndef more(ctx: Ctx) -> None:", *wrong, *right]))
    command = [sys.executable, "-m", "mypy", "--strict", "--cache-dir", os.devnull, "src/pipeline.py"]
    said = subprocess.run(command, cwd=project.root, capture_output=True, text=True, check=False).stdout
    lines = file.read_text().splitlines()
    errors = [line.split(":") for line in said.splitlines() if ": error:" in line]
    assert {name for name, *_ in errors} == {"src/pipeline.py"}, said
    assert {lines[int(number) - 1].strip() for _, number, *_ in errors} == set(wrong), said
