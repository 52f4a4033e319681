"""Column lineage. It imports sqlglot, so only a report may import it, and late."""
