"""Pure functions of the manifest and the latests: selection, staleness and the rollback walk."""
