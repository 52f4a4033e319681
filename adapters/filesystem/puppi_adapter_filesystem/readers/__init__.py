"""Readers of files as people save them. Ambiguous or broken input is an error that names the option to set."""
