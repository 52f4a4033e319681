"""The functions and classes that a pipeline imports."""
