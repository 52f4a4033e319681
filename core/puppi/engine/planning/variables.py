from collections.abc import Mapping
from typing import Any

from puppi.data.versions import Version
from puppi.project.manifest import Manifest


def changed_vars(version: Version, manifest: Manifest, overrides: Mapping[str, Any]) -> list[str]:
    return []
