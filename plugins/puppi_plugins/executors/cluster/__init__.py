"""The executor on Dask.

A task holds neither its attempt nor a secret. It greets the engine, which hands the attempt to the first that does and
to no other, so a task that Dask runs again does nothing. The attempt runs in a child process, as it does locally.
"""
