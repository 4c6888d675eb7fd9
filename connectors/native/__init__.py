"""Compiled code's foundations: numba's decorators and cache, raw memory, and C libraries."""
