"""Robust weights for users, and the overdispersion that their repeats cause."""
