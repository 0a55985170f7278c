"""Timings (`performance`) and accuracy experiments. Run each as `python -m benchmarks.<name>`."""
