"""Transports and formats: where samples come from and where commits go."""
