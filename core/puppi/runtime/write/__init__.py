"""Writes a producer's rows to storage as a version, with one writer for each kind of write plan."""
