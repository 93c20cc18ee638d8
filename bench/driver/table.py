"""Markdown tables, printed a row at a time."""

from collections.abc import Sequence
from dataclasses import dataclass

from .timing import Figure


@dataclass
class Table:
    """A table that appears only if the filter picks one of its rows."""

    key: str
    title: str
    columns: Sequence[str]
    words: Sequence[str]
    started: bool = False

    def wants(self, label: str) -> bool:
        return all(word.lower() in f"{self.key}/{label}".lower() for word in self.words)

    def row(self, label: str, *cells: Figure) -> None:
        if not self.started:
            self.started = True
            print(f"\n### {self.title}\n\n| | {' | '.join(self.columns)} |")
            print("|---|" + "--:|" * len(self.columns))
        print(f"| {label} | {' | '.join(map(show, cells))} |", flush=True)


def show(figure: Figure) -> str:
    if isinstance(figure, str):
        return figure
    return f"{figure:,.0f}" if abs(figure) >= 100 else f"{figure:.1f}"


def ratio(slower: Figure, faster: Figure) -> str:
    if isinstance(slower, str) or isinstance(faster, str):
        return ""
    return f"{slower / faster:,.2f}x"


def difference(more: Figure, less: Figure) -> Figure:
    return "" if isinstance(more, str) or isinstance(less, str) else more - less


def lowest(*figures: Figure) -> Figure:
    return min((f for f in figures if not isinstance(f, str)), default=figures[0])
