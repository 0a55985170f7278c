"""Convert raw events to impressions, in Arrow and NumPy. Both engines run this code."""
