"""Draws the times of several runners on several jobs."""

from pathlib import Path

COLOURS = ["#8c959f", "#c8cdd3", "#0969da"]  # The last runner stands out.


def draw_steps(
    path: Path, title: str, seconds: dict[str, dict[str, float]], floors: dict[str, float]
) -> None:
    """`seconds` is by job and then by runner. Bars are shares of the first runner's time."""
    from matplotlib import pyplot

    pyplot.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "", "font.size": 9})
    figure, axes = pyplot.subplots(figsize=(7.5, 1.2 + 0.75 * len(seconds)), layout="constrained")
    fullest = max(seconds.values(), key=len)
    runners = list(fullest)
    legend = {}
    for place, (job, times) in enumerate(seconds.items()):
        whole = times[runners[0]]
        for slot, (runner, time) in enumerate(times.items()):
            y = place + 0.27 * (slot - (len(times) - 1) / 2)
            colour = COLOURS[-1 if runner == runners[-1] else runners.index(runner)]
            legend[runner] = axes.barh(y, time / whole, 0.25, color=colour)
            axes.bar_label(legend[runner], [f"{time:.2f} s"], padding=3)
        floor = axes.vlines(floors[job] / whole, y - 0.17, y + 0.17, color="black")
    axes.set_yticks(range(len(seconds)), list(seconds))
    axes.set(title=title, xticks=[], xmargin=0.1)
    axes.invert_yaxis()
    axes.spines[["top", "right", "bottom"]].set_visible(False)
    figure.legend(
        [*(legend[runner] for runner in runners), floor],
        [*runners, "floor"],
        loc="outside lower center",
        ncols=len(runners) + 1,
        frameon=False,
    )
    figure.savefig(path, metadata={"Date": None})
