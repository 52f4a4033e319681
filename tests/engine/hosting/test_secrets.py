import json
import stat

from support.projects import Pipeline

SECRET = "correct horse battery"
USING_A_SECRET = """
    class Client:
        def __init__(self, config, secrets):
            self.values = config | secrets

    adapter(type="api", client=Client, config_schema={"port": "integer"}, secret_fields=["key"])

    @source("s/a")
    def a(ctx):
        values = ctx.connection("api").values
        ctx.log(values["key"])
        return [{"port": values["port"], "key": values["key"][::-1], "env": [n for n in os.environ if n in NAMES]}]

    NAMES = ("PUPPI_API_TOKEN", "PUPPI_SECRET_KEY")
"""


def test_secrets_are_encrypted_and_never_come_back(project, serve):
    project.connect("api", "api")
    project.declare(USING_A_SECRET)
    server = serve().take(project)
    project.json("env", "create", "dev")
    project.json("deploy")
    for arguments, words in {
        ("api", "--config", '{"prot": 1}'): "Did you mean 'port'",
        ("api", "--config", json.dumps({"port": 1, "key": SECRET})): "--secret-ref key=NAME",
        ("apy",): "Did you mean 'api'",
    }.items():
        assert words in project.fails("env", "bind", *arguments)
    assert SECRET not in project.fails("env", "secret", "k", SECRET, code=2)

    bindings = {
        "warehouse": {"config": {"root": "w"}},
        "api": {"config": {"port": {"env": "PORT"}}, "secret_refs": {"key": "k"}},
    }
    project.write("prod.json", json.dumps({"bindings": bindings, "secrets": {"k": {"env": "KEY"}}}))
    assert "KEY is not set" in project.fails("env", "apply", "prod.json")
    project.variables |= {"PORT": "81", "KEY": "an earlier one"}
    project.json("env", "apply", "prod.json")
    assert project.start("env", "secret", "k", stdin=f"{SECRET}\n").result().code == 0
    said = "".join(str(project.puppi(*command.split())) for command in ("run", "logs", "env show", "env list --json"))
    assert project.rows("s/a") == [{"port": 81, "key": SECRET[::-1], "env": []}]
    assert "key=k" in said and SECRET not in said + server.command.said()
    assert not [file for file in server.root.rglob("*") if file.is_file() and SECRET.encode() in file.read_bytes()]
    assert stat.S_IMODE((server.root / ".puppi-server/secret.key").stat().st_mode) == 0o600

    project.json("env", "unbind", "api")
    assert "is not bound" in project.fails("run")
    refused = Pipeline(server.root).start("serve", "--port", "0", PUPPI_SECRET_KEY="another").result()
    assert (refused.code, "another key" in refused.err) == (1, True)
