"""The records that pass from an engine to a worker and back, and on to observers."""
