"""Reads files as people save them. What is ambiguous or broken is an error that names the option to settle it."""
