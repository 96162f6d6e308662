"""From pytest-benchmark's JSON to a Markdown report and a chart."""

import statistics


def by_goal(results):
    """Each goal's races, in the order in which they ran."""
    goals = {}
    for benchmark in results["benchmarks"]:
        race = benchmark["extra_info"]
        goals.setdefault(race["goal"]["name"], []).append(race)
    return goals


def ratios(races):
    return [race["ratio"] for race in races if race["ratio"]]


def duration(seconds):
    if seconds is None:
        return ""
    scale, unit = (1, "s") if seconds >= 1 else (1e3, "ms") if seconds >= 1e-3 else (1e6, "µs")
    return f"{seconds * scale:.3g} {unit}"


def _number(value, layout):
    return "" if value is None else layout.format(value)


def table(heads, rows):
    return "\n".join(f"| {' | '.join(cells)} |" for cells in [heads, ["---"] * len(heads), *rows])


def _verdicts(races):
    """(target, measured, whether it is met) for each target of a goal."""
    goal, found = races[0]["goal"], ratios(races)
    if goal["mean"] and found:
        mean = statistics.geometric_mean(found)
        yield f"mean {goal['mean']:g}×", f"{mean:.2f}×", mean >= goal["mean"]
    if goal["least"] and found:
        spread = f"{min(found):.2f}×" + (f" to {max(found):.2f}×" if len(found) > 1 else "")
        met = sum(ratio >= goal["least"] for ratio in found)
        count = f" ({met} of {len(found)} meet it)" if 0 < met < len(found) else ""
        yield f"each {round(goal['least'], 2):g}×", spread + count, met == len(found)
    if goal["most_mb"]:
        most = max(race["peak_mb"] for race in races)
        yield f"under {goal['most_mb']:,} MB", f"{most:,.0f} MB", most < goal["most_mb"]
    if goal["most_seconds"]:
        most = max(race["seconds"] for race in races)
        yield f"under {duration(goal['most_seconds'])}", duration(most), most < goal["most_seconds"]


def describe(machine):
    versions = ", ".join(f"{name} {version}" for name, version in machine["versions"].items())
    return (
        f"{machine['cpu']}, {machine['threads']} threads. Measured limits: "
        f"{machine['gb_per_s']:.0f} GB/s of reads, "
        f"{machine['gflop_per_s']:.0f} GFLOP/s in float64. "
        f"BLAS: {machine['blas']}. Versions: {versions}."
    )


def _race_row(race):
    return [
        race["race"],
        duration(race["seconds"]),
        f"{race['peer']}, {duration(race['peer_seconds'])}" if race["peer"] else "",
        _number(race["ratio"], "{:.2f}×"),
        _number(race["gb_per_s"], "{:.0f} GB/s") + _number(race["share_of_bandwidth"], " ({:.0%})")
        or _number(race["gflop_per_s"], "{:.0f} GFLOP/s"),
        f"{race['peak_mb']:.0f}" if race["peak_mb"] else "",
        "; ".join(f"{name}: {note}" for name, note in race["others"].items()),
    ]


def markdown(results):
    machine, goals = results["fastgd"], by_goal(results)
    targets = [
        [name, target, measured, "yes" if met else "**no**"]
        for name, races in goals.items()
        for target, measured, met in _verdicts(races)
    ]
    parts = [f"# Benchmark results, {machine['size']} size", describe(machine), "## Targets"]
    parts += ["The targets are for the full size."] * (machine["size"] != "full")
    parts.append(table(["Work", "Target", "Measured", "Met"], targets))
    heads = [
        "Case",
        "fastgd",
        "Fastest accurate peer",
        "Ratio",
        "Rate (of the limit)",
        "Peak MB",
        "Other peers",
    ]
    for name, races in goals.items():
        parts += [f"## {name}", table(heads, map(_race_row, races))]
    return "\n\n".join(parts) + "\n"


def chart(results, path):
    from matplotlib import figure, ticker

    goals = {
        name: ratios(races) for name, races in by_goal(results).items() if "beside" not in name
    }
    goals = {name: found for name, found in reversed(goals.items()) if found}
    picture = figure.Figure((8, 1.4 + 0.26 * len(goals)), layout="constrained")
    ax = picture.add_subplot(xscale="log")
    for place, found in enumerate(goals.values()):
        mean = statistics.geometric_mean(found)
        ax.barh(place, mean - 1, 0.6, left=1, color="C0" if mean >= 1 else "C3", alpha=0.45)
        ax.plot(found, [place] * len(found), ".", color="black", markersize=3)
        ax.annotate(f"{mean:.1f}×", (max(1, *found), place), (5, -3), textcoords="offset points")
    ax.axvline(1, color="black", linewidth=0.8)
    ax.set_yticks(range(len(goals)), goals)
    ax.xaxis.set_major_formatter(ticker.FormatStrFormatter("%g×"))
    ax.margins(x=0.18, y=0.02)
    ax.set_xlabel("Ratio to the fastest accurate peer (bars: geometric means)")
    machine, versions = results["fastgd"], results["fastgd"]["versions"]
    picture.suptitle(
        f"{machine['cpu']}, {machine['threads']} threads, "
        f"NumPy {versions['numpy']}, Numba {versions['numba']}",
        fontsize=10,
    )
    picture.savefig(path, dpi=110)
