"""What the tests stand on: servers, processes and projects."""
