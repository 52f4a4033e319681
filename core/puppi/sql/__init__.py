"""Builds and splits SQL text. What differs between engines goes through a `Dialect`."""
