"""The settings' schema and their loader."""
