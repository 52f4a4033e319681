"""The interfaces that plugins implement. `puppi.plugin` exports the supported ones."""
