"""The block of cells, field resolution, conversion from Python and Arrow, and the disk spool."""
