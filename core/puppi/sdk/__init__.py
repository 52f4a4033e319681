"""What a pipeline imports."""
