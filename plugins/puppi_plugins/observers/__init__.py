"""Plugins that watch runs. Each module has an entry point of its own."""
