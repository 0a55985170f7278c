"""Markdown tables, printed row by row."""


def print_header(*names):
    print()
    print_row(*names)
    print_row(*["---"] * len(names))


def print_row(*cells):
    print(f"| {' | '.join(map(str, cells))} |", flush=True)
