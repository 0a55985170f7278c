"""The result of a fit: the ranking, its predictions, reports and saved files."""
