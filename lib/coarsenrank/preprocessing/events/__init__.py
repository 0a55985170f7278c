"""Sessionization: raw events become impressions, by one shuffle on the visitor."""
