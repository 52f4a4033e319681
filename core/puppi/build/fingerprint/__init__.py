"""What goes into `code_version`: the walk over what a producer reaches, and the cover for what that cannot read."""
