"""The picture of regret against compute."""

from methods import TITLES


def plot(path, budgets, estimates):
    """`estimates` has each method's mean regrets and their standard errors, by budget."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(7.5, 4.2), layout="constrained")
    axes = figure.subplots()
    for method, (means, errors) in estimates.items():
        width = 2.8 if method == "auto" else 1.3
        [line] = axes.plot(budgets, means, label=TITLES[method], linewidth=width)
        axes.fill_between(
            budgets, means - errors, means + errors, color=line.get_color(), alpha=0.15, linewidth=0
        )
    axes.set(xlabel="Compute, in whole trainings", ylabel="Mean regret (lower is better)")
    axes.set(xscale="log", xlim=(budgets[0], budgets[-1]), ylim=(0, None))
    axes.set_xticks(budgets, map(str, budgets))
    axes.minorticks_off()
    axes.grid(alpha=0.25)
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside right upper", frameon=False)
    figure.savefig(path, dpi=130)
