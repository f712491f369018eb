"""The HyperBand of BOHB (Falkner et al. 2018). Its model is `steadytune.search.bohb`."""

from steadytune.schedulers.hyperband import HyperBandScheduler, Shape
from steadytune.schedulers.policy import Policy, PolicyContext


class HyperBandForBOHB(HyperBandScheduler):
    """HyperBand for a searcher that learns from each rung, such as `TuneBOHB`.

    The bracket with the most trials comes first, and paused trials do not count against a limit on
    concurrency. So a bracket fills up a few trials at a time, each chosen in the light of the last.

        TuneConfig(scheduler=HyperBandForBOHB(max_t=81), search_alg=TuneBOHB(), num_samples=143)
    """

    def _shapes(self) -> list[Shape]:
        return super()._shapes()[::-1]

    def _make_policy(self, context: PolicyContext) -> Policy:
        policy = super()._make_policy(context)
        policy.limit_counts_held = False
        policy.compares_groups = False
        return policy
