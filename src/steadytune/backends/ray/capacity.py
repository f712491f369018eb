"""How many trials a cluster's nodes could hold, were they all free."""

import math

from steadytune.experiment.records import Resources

Amounts = dict[str, float]


def _holds(node: Amounts, needs: Amounts) -> int:
    return min(math.floor(node.get(name, 0) / amount + 1e-6) for name, amount in needs.items())


class Capacity:
    def __init__(self, nodes: list[Amounts]) -> None:
        self._nodes = nodes
        self._known: dict[str, int] = {}

    def fits(self, request: Resources) -> int:
        """An upper bound, since packing unlike bundles is left to Ray."""
        key = repr(request)
        if key not in self._known:
            self._known[key] = self._count(request)
        return self._known[key]

    def _count(self, request: Resources) -> int:
        nodes = self._nodes
        total = request.total
        bundles = [bundle for bundle in request.bundles if bundle]
        if len(bundles) == 1 or request.strategy == "STRICT_PACK":
            return sum(_holds(node, total) for node in nodes)
        is_spread = request.strategy == "STRICT_SPREAD"
        bounds = [_holds({name: sum(n.get(name, 0) for n in nodes) for name in total}, total)]
        hosts: set[int] = set()
        for bundle in {repr(bundle): bundle for bundle in bundles}.values():
            places = [_holds(node, bundle) for node in nodes]
            alike = bundles.count(bundle)
            own_hosts = [index for index, count in enumerate(places) if count]
            bounds.append(0 if is_spread and len(own_hosts) < alike else sum(places) // alike)
            hosts.update(own_hosts)
        return 0 if is_spread and len(hosts) < len(bundles) else min(bounds)
