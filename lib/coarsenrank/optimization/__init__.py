"""The profile objective and its optimizers. Local scores are solved where their lists lie."""
