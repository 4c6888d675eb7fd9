"""Kafka as a source, an output and a feed of updates."""
