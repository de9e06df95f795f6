"""Draws each workload's time as a multiple of its floor's."""

from pathlib import Path

from contender import Contender

OWN, PEER, FLOOR = "#0b6bcb", "#b3541e", "#8a8f98"


def draw(groups: list[list[Contender]], ashore: str, file: Path) -> None:
    import matplotlib
    from matplotlib.figure import Figure

    matplotlib.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "ashore", "font.size": 9})
    places: list[tuple[float, Contender]] = []
    for contender in (contender for group in groups for contender in group):
        places.append(((places[-1][0] if places else 0) + (1 if contender.floor else 1.7), contender))
    figure = Figure(figsize=(9, 0.6 + 0.2 * places[-1][0]), layout="constrained")
    axes = figure.subplots()
    for place, contender in places:
        colour = OWN if ashore in contender.command or "ashore" in contender.command else PEER
        axes.barh(place, contender.ratio, color=colour if contender.floor else FLOOR)
        axes.text(max(contender.ratio, contender.target or 0) + 0.05, place, f"{contender.ratio:.2f}", va="center")
        if contender.target:
            axes.plot([contender.target] * 2, [place - 0.45, place + 0.45], color="black")
    axes.set_yticks([place for place, _ in places], [contender.name.replace("`", "") for _, contender in places])
    axes.set_ylim(places[-1][0] + 1, 0.7)
    axes.set_xlabel("Time, as a multiple of the grey bar above. Blue is ashore, and a black mark its target.")
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(file, metadata={"Date": None, "Creator": None})
