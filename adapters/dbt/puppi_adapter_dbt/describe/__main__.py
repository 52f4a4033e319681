"""Takes a folder with `project` and a blank `plan.json`, and fills in the plan. dbt's manifest goes to a cache."""

from __future__ import annotations

import gc
import os
import sys
from pathlib import Path

import attrs

from puppi_adapter_dbt.cache import Cache
from puppi_adapter_dbt.describe.memory import Memory
from puppi_adapter_dbt.files import PROJECT_FILE
from puppi_adapter_dbt.plan import Plan, hash_variables


def describe(folder: Path, blank: Plan, cache: Cache, memory: Memory) -> Plan:
    from dbt_common.exceptions import DbtBaseException

    from puppi_adapter_dbt.describe.planner import Planner
    from puppi_adapter_dbt.toolkit import Toolkit

    try:
        toolkit = Toolkit(folder, blank.settings)
        manifest = toolkit.parse(memory.manifest)
    except DbtBaseException as error:
        assert Toolkit.newest
        message = " ".join(str(error).replace(f"{folder}/", "").split())
        fault = [
            min((name for name in blank.files if name in message), key=message.index, default=PROJECT_FILE),
            message,
        ]
        return attrs.evolve(blank, errors=[fault], variables=hash_variables(Toolkit.newest.trace.variables))
    gc.freeze()
    gc.enable()
    planner = Planner(toolkit, blank, folder, memory)
    if memory.plan and planner.relations != memory.plan.relations:
        return describe(folder, blank, cache, Memory())
    memory.keep(cache, plan := planner.plan(), manifest)
    return plan


def main(scratch: Path, cache: Cache) -> None:
    # Nearly all that a parse makes lasts to the end, so collecting only costs time.
    gc.disable()
    blank = Plan.from_json((scratch / "plan.json").read_bytes())
    plan = describe(scratch / "project", blank, cache, Memory.recall(cache, blank))
    (scratch / "plan.json").write_bytes(plan.to_json())


if __name__ == "__main__":
    main(Path(sys.argv[1]), Cache(Path(sys.argv[2])))
    os._exit(0)
