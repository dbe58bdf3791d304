"""The replicas that a router may pick from, which can name their least busy without a look at each."""

from collections.abc import Callable
from functools import cached_property
from heapq import heapify, heappop, heappush, heapreplace
from operator import attrgetter
from typing import Any

from sim.engine.replica import Replica

FEW = 24  # Up to this many, looking at each is quicker.
_load, _kv_then_load = attrgetter("load"), attrgetter("kv_usage", "load")


class Choices(tuple[Replica, ...]):
    """Ties go to the first."""

    def least_loaded(self) -> Replica:
        return min(self, key=_load)

    def least_kv(self) -> Replica:
        return min(self, key=_kv_then_load)


class ManyChoices(Choices):
    """A replica's load and KV use rise unannounced, but it adds itself to `_eased` whenever they may have fallen."""

    def least_loaded(self) -> Replica:
        return self._least(_load)

    def least_kv(self) -> Replica:
        # The end of a transfer frees a prefill replica's blocks, and is no event.
        return super().least_kv() if self._has_prefill else self._least(_kv_then_load)

    def __contains__(self, replica: object) -> bool:
        return replica in self._places

    def _least(self, key: Callable[[Replica], Any]) -> Replica:
        eased, rankings = self._eased, self._rankings
        if key not in rankings:
            rankings[key] = _Ranking(self, key)
        while eased:
            if (place := self._places.get(eased.pop())) is not None:
                for ranking in rankings.values():
                    ranking.lower(place)
        return rankings[key].least()

    @cached_property
    def _places(self) -> dict[object, int]:
        return {replica: place for place, replica in enumerate(self)}

    @cached_property
    def _has_prefill(self) -> bool:
        return any(replica.limits.role == "prefill" for replica in self)

    @cached_property
    def _rankings(self) -> dict[object, _Ranking]:
        return {}

    @cached_property
    def _eased(self) -> set[Replica]:
        eased: set[Replica] = set()
        for replica in self:
            replica.eased = eased
        return eased


class _Ranking:
    """A heap of lower bounds. One that is still true when it reaches the top is the least."""

    def __init__(self, replicas: tuple[Replica, ...], key: Callable[[Replica], Any]) -> None:
        self._replicas = tuple(replicas)
        self._key = key
        self._bounds = [(key(replica), place) for place, replica in enumerate(replicas)]
        self._heap = sorted(self._bounds)

    def lower(self, place: int) -> None:
        if (entry := (self._key(self._replicas[place]), place)) < self._bounds[place]:
            self._bounds[place] = entry
            heappush(self._heap, entry)
            if len(self._heap) > 4 * len(self._bounds):
                self._heap = self._bounds.copy()
                heapify(self._heap)

    def least(self) -> Replica:
        heap, bounds = self._heap, self._bounds
        while True:
            bound, place = entry = heap[0]
            if entry is not bounds[place]:
                heappop(heap)
            elif (value := self._key(self._replicas[place])) == bound:
                return self._replicas[place]
            else:
                bounds[place] = value, place
                heapreplace(heap, bounds[place])
