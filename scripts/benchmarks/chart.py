"""The chart of docs/performance.md."""

from scripts.benchmarks.peers import FLOAT32, RIVALS

OURS, THEIRS = "#d1495b", "#8ea4ae"


def draw_chart(results, errors, machine, path):
    """``results`` has each network's times by runner, and ``errors`` their accuracy."""
    from matplotlib.figure import Figure

    levels = [["float32", *FLOAT32], ["int16", "OpenVINO default"]]
    levels.append(["int8", *(name for name in RIVALS["int8"] if "int8" in name)])
    names = [name for level in levels for name in level]
    places = [names.index(name) + 0.6 * gaps for gaps, level in enumerate(levels) for name in level]
    labels = [f"darkrun {name}" if name in RIVALS else name for name in names]
    colours = [OURS if name in RIVALS else THEIRS for name in names]

    def draw(axes, title, values, texts):
        axes.bar_label(axes.barh(places, values, color=colours), texts, padding=3, fontsize="small")
        axes.set_title(title, fontsize="medium", loc="left")
        axes.set(xticks=[], xlim=(0, 1.25 * max(values)))
        axes.tick_params(length=0)
        axes.spines[["top", "right", "bottom"]].set_visible(False)

    figure = Figure(figsize=(10, 6.4), layout="constrained")
    grid = figure.subplots(2, 4, sharey=True)
    for axes, (label, times) in zip(grid[:, :3].flat, results.items(), strict=True):
        rates = [1e3 / times[name] for name in names]
        draw(axes, label, rates, [f"{r:.0f}" if r > 20 else f"{r:.1f}" for r in rates])
    texts = [f"{errors[name]:.1%}" if name in errors else "float32" for name in names]
    for axes in grid[:, 3]:
        draw(axes, "Error on ResNet-18", [errors.get(name, 0) for name in names], texts)
        axes.set_facecolor("#f3f3f3")
    grid[0, 0].set_yticks(places, labels)
    grid[0, 0].invert_yaxis()
    figure.suptitle(f"Frames a second ({machine}), and each runner's distance from float32")
    figure.savefig(path, dpi=100)
