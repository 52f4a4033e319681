"""What users ask of an engine beside plain runs: rollback, release, trial, erasure and drop."""
