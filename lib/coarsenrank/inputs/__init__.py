"""Convert files, tables and raw events to preference lists."""
