"""A real `puppi serve` or `puppi dev`."""

import re

import httpx

from support.servers import wait_for

TOKEN = "the-first-admin-token"


class Server:
    def __init__(self, home, *arguments, **variables):
        self.root, self.command = home.root, home.start(*arguments, "--port", "0", **variables)
        wait_for(lambda: "Serving on" in self.command.said() or self.command.poll() is not None)
        self.url = "".join(re.findall(r"Serving on (\S+)", self.command.said()))
        assert self.url, self.command.said()
        self.api = httpx.Client(
            base_url=f"{self.url}/api/v1", headers={"Authorization": f"Bearer {TOKEN}"}, timeout=60, verify=False
        )

    def take(self, project):
        """Send a project's commands here."""
        project.variables |= {"PUPPI_ENGINE_URL": self.url, "PUPPI_API_TOKEN": TOKEN}
        return self

    def host(self, project):
        self.take(project)
        project.json("env", "apply", "bindings.local.json")
        project.json("deploy")
        return self

    def runs(self):
        return self.api.get("/environments/dev/runs").json()["items"]

    def close(self):
        self.api.close()
        self.command.kill()
        assert "Traceback" not in self.command.said(), self.command.said()
        self.command.result()
