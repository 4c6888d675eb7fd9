"""The stored formats: schemas, codecs and migrations of updates and checkpoints."""
