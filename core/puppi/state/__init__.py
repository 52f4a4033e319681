"""The engine's tables and migrations. No other package holds state SQL."""
