"""A dbt project as a worker holds it, from one attempt to the next."""

from __future__ import annotations

import contextlib
import functools
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from puppi import PuppiError
from puppi.plugin import ProjectFiles
from puppi_adapter_dbt.cache import Cache
from puppi_adapter_dbt.catalog import Catalog
from puppi_adapter_dbt.files import PROJECT_FILE, write_project
from puppi_adapter_dbt.plan import Plan, plan_file

if TYPE_CHECKING:
    from puppi_adapter_dbt.toolkit import Toolkit


class Project:
    def __init__(self, files: ProjectFiles, prefix: str) -> None:
        self._files, self._cache = files, Cache.of(files.cache, prefix)
        self.plan = built = Plan.from_json(files.read(plan_file(prefix)))
        self._toolkit: Toolkit | None = None
        # Away from its build, as on a server, nothing else would notice that one of these has changed.
        self.watched = [] if self._cache.has_built(built) else list(built.variables)
        if not built.holds_here:
            self.plan = self._cache.plan({name: self.read(name) for name in built.files}, built.settings)
            self.watched = list({**built.variables, **self.plan.variables})
            _expect_alike(built, self.plan)
        self.settings = self.plan.settings
        self.catalog = Catalog(self.plan.relations, self.settings)

    def read(self, name: str) -> bytes:
        return self._files.read(self.plan.settings.bundled(name))

    @property
    def toolkit(self) -> Toolkit:
        """dbt itself, which takes seconds to load."""
        from puppi_adapter_dbt.toolkit import Toolkit

        if self._toolkit is None or self._toolkit is not Toolkit.newest:
            file = self._cache.manifest_file(self.plan)
            try:
                packed = file.read_bytes()
            except OSError:
                packed = None
            names = [name for name in self.plan.files if packed is None or name.endswith(PROJECT_FILE)]
            with tempfile.TemporaryDirectory(prefix="puppi-dbt-") as folder:
                write_project({name: self.read(name) for name in names}, Path(folder))
                toolkit = Toolkit(Path(folder), self.settings)
                if packed:
                    toolkit.load(packed)
                else:
                    self._cache.write(file, toolkit.parse())
            self._toolkit = toolkit
        return self._toolkit

    @contextlib.contextmanager
    def explaining(self, file: str) -> Iterator[None]:
        """Give a fault of dbt's, or of the SQL, the name of the file."""
        try:
            yield
        except Exception as error:
            own = _own_error(error)
            if own is None and not type(error).__module__.startswith(("dbt", "jinja2")):
                raise
            text = str(own or error).strip().replace("The SQL failed. ", "Its SQL failed. ")
            if own and "tablesample" in text.partition("\n")[0].lower():
                text += "\nPostgres cannot sample an asset, which is a view. Use `where random() < 0.1` instead."
            raise (type(own) if own else PuppiError)(f"{text}\n  in {self.settings.shown(file)}") from None


@functools.lru_cache(8)
def project_of(files: ProjectFiles, prefix: str) -> Project:
    return Project(files, prefix)


def _own_error(error: BaseException | None) -> PuppiError | None:
    """Find the storage's error inside one that dbt has wrapped around it."""
    if error is None or isinstance(error, PuppiError):
        return error
    return _own_error(error.__cause__ or error.__context__)


def _expect_alike(built: Plan, here: Plan) -> None:
    """Refuse variables under which the project has other assets, or checks, than the manifest says."""

    def outline(plan: Plan) -> object:
        models = {name: (each.kind, each.stores_rows, each.restart, each.reads) for name, each in plan.models.items()}
        return models, {name: (each.owners, each.blocks, each.reads) for name, each in plan.tests.items()}

    if here.errors or outline(built) != outline(here):
        names = sorted(name for name in built.variables if here.variables.get(name) != built.variables[name])
        fault = here.errors[0][1] if here.errors else "With them, the dbt project has other models or tests."
        raise PuppiError(
            f"These variables differ from when the project was built: {', '.join(names)}. {fault} "
            "Set them alike, and deploy again."
        )
