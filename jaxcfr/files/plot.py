"""Pictures as files, and the convergence curve."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from jaxcfr.atomic import PICTURES, PathLike, check_format, replacing
from jaxcfr.labels import printable

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def check_plot_path(path: PathLike) -> str:
    """The picture's format."""
    return check_format(path, PICTURES, "plot")


def save_figure(figure: "Figure", path: PathLike) -> None:
    from matplotlib.text import Text

    kind = check_plot_path(path)
    for text in figure.findobj(Text):
        text.set_text("\n".join(map(printable, text.get_text().split("\n"))))
    with replacing(path, "xb") as file:
        figure.savefig(file, format=kind, dpi=150)


def plot_convergence(
    histories: Mapping[str, Sequence[Sequence[float]]], path: PathLike, title: str = ""
) -> None:
    """Draw exploitability against iterations, with one labelled curve per `Result.history`."""
    from matplotlib.figure import Figure  # a slow import that most runs never need

    check_plot_path(path)
    figure = Figure(figsize=(7, 4.5), layout="constrained")
    axes = figure.subplots()
    lines = []
    for history in histories.values():
        iterations, exploitabilities = ([check[column] for check in history] for column in (0, 1))
        lines += axes.plot(iterations, exploitabilities, marker="o", markevery=[-1], markersize=4)
    if any(check[0] > 0 and check[1] > 0 for history in histories.values() for check in history):
        axes.set(xscale="log", yscale="log")
    axes.set(xlabel="iterations", ylabel="exploitability")
    axes.grid(alpha=0.3)
    axes.set_title(title, parse_math=False, wrap=True)
    for text, label in zip(
        axes.legend(lines, ["?"] * len(lines)).get_texts(), histories, strict=True
    ):
        text.set(text=label, parse_math=False)
    save_figure(figure, path)
