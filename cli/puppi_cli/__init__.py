"""The `puppi` command. It holds no rules: it calls an engine, and shows what comes back."""
