"""Decides what runs, and moves latests. It reads the manifest, and never the pipeline's code."""
