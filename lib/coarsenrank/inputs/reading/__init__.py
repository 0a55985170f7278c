"""Layout detection: the role of each column, inferred from its name and a sample of rows."""
