"""The built-in checks, producers and executors. They register as any other plugin does."""
