import contextlib

import pytest
from playwright.sync_api import expect

from support.browsing import Console

# A busy disk can hold up a run's syncs for most of a minute.
expect.set_options(timeout=180_000)


@pytest.fixture
def page(browser):
    """It fails the test on a script's error, a breach of the policy, or a request to anywhere else."""
    faults = []
    with contextlib.closing(browser.new_context(ignore_https_errors=True)) as context:
        found = context.new_page()
        found.asked = []
        found.on("pageerror", lambda error: faults.append(error))
        found.on("console", lambda line: faults.append(line.text) if "Security Policy" in line.text else None)
        found.on("request", lambda sent: None if "//127.0.0.1:" in sent.url else faults.append(sent.url))
        found.on("response", lambda got: faults.append(got.url) if got.status == 500 else None)
        found.on("dialog", lambda dialog: (found.asked.append(dialog.message), dialog.accept()))
        yield found
    assert faults == []


@pytest.fixture(params=["dev", pytest.param("served", marks=pytest.mark.long)])
def console(request, project, page, serve):
    served = ()
    if request.param == "served":
        admin = request.getfixturevalue("postgres")
        served = serve, admin.sibling(), (admin.certificate, admin.key)
    with Console(project, page, *served) as found:
        yield found
