"""Tables as people save them: reading the files, and turning their columns into numbers."""
