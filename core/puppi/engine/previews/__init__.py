"""Previews: environments that start from another's latests, and can hand their versions back to it."""
