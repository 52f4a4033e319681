"""Makes a module look like an installed plugin, to this process and to the commands that a test starts."""

import os
import sys
import textwrap
import uuid

from puppi.testing import Project


class Installed:
    def __init__(self, folder, monkeypatch):
        self._folder, self._site = folder, folder / "site"
        self._site.mkdir()
        monkeypatch.syspath_prepend(self._site)

    def add(self, group, name, code):
        """Install `code` under an entry point, and return the name of its module."""
        module = f"puppi_{uuid.uuid4().hex[:8]}"
        (self._site / f"{module}.py").write_text(textwrap.dedent(code))
        (info := self._site / f"{module}-1.dist-info").mkdir()
        (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {module}\nVersion: 1\n")
        (info / "entry_points.txt").write_text(f"[puppi.{group}]\n{name} = {module}\n")
        sys.path_importer_cache.pop(str(self._site), None)
        return module

    def project(self):
        """Start a project whose commands are new processes, and so find the plugins."""
        project = Project(self._folder / "project")
        project.variables["PYTHONPATH"] = os.fspath(self._site)
        return project
