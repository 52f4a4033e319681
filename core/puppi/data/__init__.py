"""Column types, tables and versions, and their Arrow and JSON values."""
