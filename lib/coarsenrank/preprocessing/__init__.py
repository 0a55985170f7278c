"""From a user's table, on either engine, to groups of whole segments that a model can fit."""
