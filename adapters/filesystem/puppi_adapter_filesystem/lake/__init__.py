"""What the open table formats share: a table is a set of data files, and a commit adds some and removes others."""
