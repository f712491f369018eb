"""How many trials a cluster's nodes could hold, were they all free."""

import math

from steadytune.experiment.records import Resources

Amounts = dict[str, float]  # by the name of each resource


def _times_held(node: Amounts, needs: Amounts) -> int:
    """How many times `needs` fit into `node`."""
    return min(math.floor(node.get(name, 0) / amount + 1e-6) for name, amount in needs.items())


class Capacity:
    """The total resources of some nodes."""

    def __init__(self, nodes: list[Amounts]) -> None:
        self._nodes = nodes
        self._counts: dict[str, int] = {}  # earlier answers, by the repr of their request

    def total(self, name: str) -> float:
        return sum(node.get(name, 0) for node in self._nodes)

    def fits(self, request: Resources) -> int:
        """How many trials with this request the nodes could hold.

        This is an upper bound, since packing unlike bundles is left to Ray.
        """
        key = repr(request)
        if key not in self._counts:
            self._counts[key] = self._count(request)
        return self._counts[key]

    def _count(self, request: Resources) -> int:
        total = request.total
        bundles = [bundle for bundle in request.bundles if bundle]
        if len(bundles) == 1 or request.strategy == "STRICT_PACK":
            return sum(_times_held(node, total) for node in self._nodes)

        # The bundles may lie on several nodes. The sum of all nodes gives one bound, and each kind
        # of bundle gives another.
        needs_node_per_bundle = request.strategy == "STRICT_SPREAD"
        cluster = {name: self.total(name) for name in total}
        bounds = [_times_held(cluster, total)]
        usable_nodes: set[int] = set()
        kinds = {repr(bundle): bundle for bundle in bundles}
        for bundle in kinds.values():
            copies = bundles.count(bundle)
            room = [_times_held(node, bundle) for node in self._nodes]
            hosts = [index for index, count in enumerate(room) if count]
            if needs_node_per_bundle and len(hosts) < copies:
                return 0
            bounds.append(sum(room) // copies)
            usable_nodes.update(hosts)
        if needs_node_per_bundle and len(usable_nodes) < len(bundles):
            return 0
        return min(bounds)
