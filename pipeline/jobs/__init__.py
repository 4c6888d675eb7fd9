"""The work of each command other than training. Jobs neither parse arguments nor print."""
