"""The file transport: sources of files and pipes, and the output directory."""
