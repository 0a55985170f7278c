"""Displays of a ranking: terminal text, plots, notebook tables and the HTML report."""
