"""Takes in a producer's rows: emit, spool, cursors and checkpoints."""
