"""The interface that commands and routes call, and its in-process form."""
