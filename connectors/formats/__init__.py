"""Each format turns a file or a message into blocks."""
