"""The default mixed model, the models of the paper, and the count baselines."""
