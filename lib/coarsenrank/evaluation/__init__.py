"""Model evaluation: held-out metrics, agreement with ground truth, and simulated logs."""
