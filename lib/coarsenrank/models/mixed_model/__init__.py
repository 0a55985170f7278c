"""The default model: a tempered Plackett-Luce mixed model, fitted by empirical Bayes."""
