"""Reading and writing users' files: grids, station tables and results."""
