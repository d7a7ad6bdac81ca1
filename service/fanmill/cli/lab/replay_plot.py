"""A replay's picture. Only `--plot` imports this module, since matplotlib is optional."""

from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, PercentFormatter

from fanmill.cli.lab.plots import save
from fanmill.cli.lab.replay_offline import Replays


def plot_replay(result: Replays, path: Path) -> None:
    """What each policy gains as the test's users arrive, and how many it gives the best arm."""
    picture = Figure(figsize=(12, 5.5), layout="constrained")
    gained, on_best = picture.subplots(1, 2)
    for policy in result.policies:
        curve = policy.curve
        # Between dollar signs, matplotlib would read an arm's name as mathematics.
        gained.plot(curve.users, curve.reward_gained, label=policy.policy.replace("$", r"\$"))
        on_best.plot(curve.users, curve.share_on_best)
    change = "lowered" if result.reward.goal == "minimize" else "gained"
    gained.set(title=f"Reward {change}, against the test as it was run")
    on_best.set(title="Share of users on the file's best arm", ylim=(0, 1.02))
    on_best.yaxis.set_major_formatter(PercentFormatter(1))
    for axes in (gained, on_best):
        axes.set(xlabel="Users", xlim=(0, result.users))
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        axes.grid(alpha=0.3)
    picture.suptitle(f"{len(result.arms)} arms; means over {result.runs:,} shuffles")
    picture.legend(loc="outside lower center", ncols=3, frameon=False)
    save(picture, path)
