"""Records and interfaces shared by every layer. `puppi.plugin` exports the supported ones."""
