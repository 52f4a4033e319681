"""The JSON of a promotion. Keys may be added, and never removed or renamed."""

from __future__ import annotations

from puppi.data.json_text import Json
from puppi.engine.execution.reports import deployment_id, id_text
from puppi.engine.hosting.deployments import manifest_changes
from puppi.engine.previews.outlook import Outlook
from puppi.engine.previews.preview import Preview
from puppi.engine.previews.promotion import Promotion
from puppi.project.deployment import Deployment


def promotion_report(
    preview: Preview, promotion: Promotion, outlook: Outlook, before: Deployment | None, code: Deployment
) -> Json:
    verdicts = {**dict.fromkeys(outlook.unbuilt, "it is not built in the preview"), **promotion.verdicts}
    return {
        "preview": preview.name,
        "base": preview.base.environment.name,
        "dry_run": promotion.run is None,
        "run": id_text(promotion.run),
        "deployment": deployment_id(code.digest),
        "code": manifest_changes(before.manifest if before else None, code.manifest),
        "adopted": promotion.adopted,
        "left": [{"asset": key, "why": why} for key in preview.manifest.by_key if (why := verdicts.get(key))],
        "cautions": outlook.cautions(),
    }
