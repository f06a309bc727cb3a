"""The kinds of evidence. Each is one file, with a function that returns a `Finding`."""
