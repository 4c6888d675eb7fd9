"""From cells to sparse examples: value types, field statistics, hashing and labels."""
