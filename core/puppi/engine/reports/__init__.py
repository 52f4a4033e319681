"""The JSON that an engine answers with. Keys may be added, and never removed or renamed."""
