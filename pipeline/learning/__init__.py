"""Optimizers, models, metrics and scoring. This package does no I/O and reads no clock."""
