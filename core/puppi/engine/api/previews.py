"""Previews, promotion and the removal of environments, in this process."""

from __future__ import annotations

import threading
from collections.abc import Callable

from puppi.data.json_text import Json
from puppi.engine.api.preview_engine import PreviewEngine
from puppi.engine.api.protocol import Previews
from puppi.engine.execution.reports import deployment_id
from puppi.engine.hosting.deployments import active_deployment, deploy, make_active
from puppi.engine.hosting.host import Host
from puppi.engine.hosting.previews import expire_previews, start_preview
from puppi.engine.hosting.removal import remove_environment
from puppi.engine.previews.preview import Preview
from puppi.engine.versions.workspace import Workspace
from puppi.errors import NotFound, PuppiError, suggest
from puppi.project.deployment import Deployment
from puppi.protocol.events import Event

MAX_IDLE_SECONDS = 365 * 86_400


class LocalPreviews(Previews):
    """`bindings` is the file that a project's command was told to use, if any, and `asked_by` a token's name."""

    def __init__(
        self,
        host: Host,
        observe: Callable[[Event], None] = lambda event: None,
        bindings: str | None = None,
        *,
        asked_by: str | None = None,
    ) -> None:
        self._host, self._observe, self._bindings, self._asked_by = host, observe, bindings, asked_by
        self.cancel = threading.Event()
        # The code that `open` has given each preview, which need not be read back.
        self._deployments: dict[str, Deployment] = {}

    def open(
        self, name: str, base: str, deployment: Deployment, *, refresh: bool = False, expires: float | None = None
    ) -> PreviewEngine:
        host = self._host
        if expires is not None and not 0 < expires <= MAX_IDLE_SECONDS:
            raise PuppiError("A preview may be idle for up to 365 days. Give `expires` as a duration like 3d.")
        workspace = start_preview(host, name, self._existing(base), expires=expires, bindings=self._bindings)
        if workspace.is_local:
            with workspace.store.writing() as state:
                make_active(host, state, deployment, self._asked_by)
        else:
            deploy(host, workspace, deployment, activate=True, asked_by=self._asked_by)
        self._deployments[name] = deployment
        if refresh:
            with workspace.store.reading() as state:
                (preview := Preview(workspace, deployment.manifest, self.cancel)).expect_no_erasure(state)
            preview.refresh()
        expire_previews(host, workspace.base)
        return PreviewEngine(host, workspace, deployment, self._observe, self._asked_by)

    def base_of(self, name: str) -> str | None:
        with self._host.store.reading() as state:
            known = state.overview.records()
        return next((key for key, row in known.items() if name in known and row["id"] == known[name]["base"]), None)

    def changes(self, name: str, samples: int) -> Json:
        from puppi.engine.previews.report import changes_report

        preview = self._preview(name)[0]
        before = active_deployment(self._host, preview.base)
        return changes_report(preview, before.manifest if before else None, samples)

    def promote(self, name: str, *, dry_run: bool = False, deployment: str | None = None) -> Json:
        from puppi.engine.previews.outlook import outlook_of
        from puppi.engine.previews.promotion import Promoter
        from puppi.engine.reports.promotion import promotion_report

        preview, code = self._preview(name)
        if deployment is not None and deployment_id(deployment) != deployment_id(code.digest):
            raise PuppiError(
                f"The code differs from what {name} was built with, perhaps only in a comment, so nothing was "
                f"promoted. Put that back, or use `puppi preview {name}` again."
            )
        before = active_deployment(self._host, preview.base)
        promoter = Promoter(
            preview=preview,
            digest=code.digest,
            activate=lambda state: make_active(self._host, state, code, self._asked_by),
            asked_by=self._asked_by,
        )
        outlook = outlook_of(preview, before.manifest if before else None)
        return promotion_report(preview, promoter.plan() if dry_run else promoter.promote(), outlook, before, code)

    def drop(self, name: str, *, dry_run: bool = False) -> Json:
        return remove_environment(self._host, self._existing(name), self.cancel, dry_run=dry_run)

    def _existing(self, name: str) -> Workspace:
        with self._host.store.reading() as state:
            known = state.overview.environments()
        if name not in known:
            raise NotFound(f"There is no environment {name!r}.{suggest(name, known) or ' Start with `puppi run`.'}")
        return self._host.workspace(name)

    def _preview(self, name: str) -> tuple[Preview, Deployment]:
        workspace = self._existing(name)
        if not workspace.is_preview:
            raise PuppiError(f"{name!r} is an ordinary environment. Make a preview of it with `puppi preview`.")
        if (code := self._deployments.get(name) or active_deployment(self._host, workspace)) is None:
            raise PuppiError(f"The preview {name!r} has no code yet. Use `puppi preview {name}`.")
        return Preview(workspace, code.manifest, self.cancel), code
