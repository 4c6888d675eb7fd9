"""sgdstream beside its peers. Run `python -m benchmarks`."""
