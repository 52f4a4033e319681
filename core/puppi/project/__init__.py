"""What a built project consists of: its manifest, bundle, modes, partitions and schedules."""
