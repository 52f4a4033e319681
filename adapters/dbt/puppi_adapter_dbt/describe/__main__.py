"""Takes a folder with `project` and a blank `plan.json`, and fills in the plan. dbt's manifest goes to a cache."""

from __future__ import annotations

import gc
import os
import sys
from pathlib import Path

import attrs

from puppi_adapter_dbt.cache import Cache
from puppi_adapter_dbt.files import PROJECT_FILE
from puppi_adapter_dbt.plan import Plan, hash_variables


def main(scratch: Path, cache: Cache) -> None:
    # Nearly all that is made here lasts to the end, so collecting only costs time.
    gc.disable()
    from dbt_common.exceptions import DbtBaseException

    from puppi_adapter_dbt.describe.planner import Planner
    from puppi_adapter_dbt.toolkit import Toolkit

    plan, folder = Plan.from_json((scratch / "plan.json").read_bytes()), scratch / "project"
    try:
        toolkit = Toolkit(folder, plan.settings)
        toolkit.parse()
    except DbtBaseException as error:
        assert Toolkit.newest
        file = getattr(getattr(error, "node", None), "original_file_path", PROJECT_FILE)
        message = " ".join(str(error).replace(f"{folder}{os.sep}", "").split())
        variables = hash_variables(Toolkit.newest.trace.variables)
        plan = attrs.evolve(plan, errors=[[file if file in plan.files else PROJECT_FILE, message]], variables=variables)
    else:
        gc.freeze()
        gc.enable()
        plan = Planner(toolkit, plan, folder).plan()
        cache.write(cache.manifest_file(plan), toolkit.pack())
    (scratch / "plan.json").write_bytes(plan.to_json())


if __name__ == "__main__":
    main(Path(sys.argv[1]), Cache(Path(sys.argv[2])))
    os._exit(0)
