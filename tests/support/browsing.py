"""The console in a browser, in the two ways that it is served."""

import contextlib
import re

from support import servers
from support.engines import TOKEN, Server

# A server runs a copy of the code, so what a test feeds is read by its whole path.
_PRELUDE = """
    def fed(name="rows"):
        return pickle.loads(Path({root!r}, "feeds", name).read_bytes())

    def held(name="hold"):
        while Path({root!r}, name).exists():
            time.sleep(0.02)
"""


class Console(contextlib.ExitStack):
    """A project and a page that is signed in to its console.

    It is under `puppi dev`. Or, given a database, it is under `puppi serve` behind a TLS proxy, with its state and
    its storage there.
    """

    def __init__(self, project, page, serve=None, db=None, tls=()):
        super().__init__()
        self.project, self.page, self._serve, self._db, self._tls = project, page, serve, db, tls
        # The names under which the page's actions, and the project's commands, are recorded.
        self.user, self.command_user = ("ana", "ci") if db else ("puppi dev", None)

    def open(self, *code):
        project = self.project
        if self._db:
            project.connect("warehouse", "postgres", self._db.config, self._db.secrets)
        project.declare(_PRELUDE.format(root=str(project.root)), *code)
        if not self._db:
            self.server = self.enter_context(contextlib.closing(Server(project, "dev", "--no-schedules")))
            self.url = self.server.url
            self.page.goto(servers.wait_for(lambda: re.findall(r"console at (\S+)", self.server.command.said()))[0])
            return self
        self.server = self._serve("--no-schedules", "--state", self._db.url).take(project)
        tokens = [project.json("token", "create", name, "--scope", "admin")["token"] for name in ("ana", "ci")]
        project.variables["PUPPI_API_TOKEN"] = tokens[1]
        project.json("env", "apply", "bindings.local.json")
        project.json("deploy")
        proxy = servers.Proxy(int(self.server.url.rpartition(":")[2]), *self._tls)
        self.url = f"https://{servers.HOST}:{self.enter_context(contextlib.closing(proxy)).port}"
        self.page.goto(self.url)
        for token in (f"not-{TOKEN}", tokens[0]):
            self.page.get_by_label("Token").fill(token)
            self.press("Sign in")
        assert [cookie["secure"] for cookie in self.page.context.cookies()] == [True]
        return self

    def edit(self, old, new):
        """Change the pipeline, and have that deployed."""
        before = self.server.command.said().count("Deployed ")
        self.project.edit(old, new)
        if self._db:
            self.project.json("deploy")
        else:
            servers.wait_for(lambda: self.server.command.said().count("Deployed ") > before)

    def go(self, path="", environment="dev"):
        self.page.goto(f"{self.url}/env/{environment}{path}")

    def control(self, name):
        return self.page.get_by_role("button", name=name, exact=True).or_(
            self.page.get_by_role("link", name=name, exact=True)
        )

    def press(self, name):
        self.control(name).first.click()
        self.page.wait_for_load_state()

    def node(self, key):
        return self.page.locator(f'.node[data-key="{key}"]')

    def __getitem__(self, selector):
        return self.page.locator(selector)

    def text(self, selector="main"):
        return " ".join(" ".join(self[selector].all_inner_texts()).split())

    def versions(self, key):
        """List the ids of an asset's versions, oldest first."""
        return [each["id"] for each in reversed(self.project.json("history", key))]
