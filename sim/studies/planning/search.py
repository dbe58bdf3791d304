"""The cheapest design of each GPU type and layout, taking it that a replica more never does harm."""

from collections.abc import Callable
from itertools import product
from math import ceil, inf, isqrt

from schedulers import MAX_REPLICAS
from sim.studies.planning.bounds import Demand, least_replicas
from sim.studies.planning.judge import Judge
from sim.studies.planning.space import Design, Shape
from sim.studies.running.runner import Runner, Search
from sim.studies.running.trial import Verdict

Family = tuple[str, str]
"""A layout, and a GPU type or MIXED."""
MIXED = "mixed"
# A kind of deployment that costs more than this many times the cheapest is not worth finding exactly.
WORTH_SHOWING = 2
# With this many replicas for each request in flight, every request is alone.
LONE = 4
_GROWTH = (0, 0.05, 0.15, 0.4, 1, 3, 15, 63)
_CLOSED_LOOP_SHARE = 0.7
# In a large fleet, ratios are tried this far apart.
_RATIO_STEP = 0.02
_USUAL_MARGIN = 1.15
_LIGHT_LOAD = 0.1
_PAIRS_FOR_SHOW = 2


class Searcher:
    def __init__(self, runner: Runner, judge: Judge, shapes: list[Shape], max_gpus: float) -> None:
        self._runner, self._judge, self._shapes, self._max_gpus = runner, judge, shapes, max_gpus
        longest = {shape.pool.limits.max_model_len for shape in shapes}
        demands = {length: Demand.of(judge.stressed, judge.requests, length) for length in longest}
        self.least = {shape: least_replicas(shape.pool, demands[shape.pool.limits.max_model_len]) for shape in shapes}
        self._gave_up_at: dict[object, int] = {}
        self._held: dict[object, float] = {}
        self.best: dict[Family, Design] = {}
        self.others: list[Design] = []
        """The fewest replicas of each co-located shape, where they were found."""

    def run(self) -> None:
        """Searches again whenever a family's best fails to be confirmed. Runs that were made are not repeated."""
        while True:
            self.best, self.others, self._gave_up_at, self._held = {}, [], {}, {}
            self._colocated()
            if self._is_barred():
                return
            if self._all_confirmed():
                self._disaggregated()
                if self._all_confirmed():
                    return

    def cost(self, design: Design | None) -> float:
        """Known before a run. Under autoscaling, it is taken to hold as small a share of its peak as any like it."""
        if design is None:
            return inf
        share = self._held.get(design.layout_key) or min(self._held.values(), default=1)
        return design.plus(self._judge.spare).weight * (share if design.pays_as_it_goes else 1)

    def paid(self, design: Design | None) -> float:
        """Known after its run."""
        return design.plus(self._judge.spare).weight * self._share_held(design) if design else inf

    def _share_held(self, design: Design) -> float:
        summary = self._judge.searched[design].summary
        return (design.pays_as_it_goes and summary and (summary.cost_per_hour or 0) / design.weight) or 1

    def is_allowed(self, design: Design, ceiling: float = inf) -> bool:
        """Whether it is within the cap on GPUs, and cheaper than the ceiling."""
        bought = design.plus(self._judge.spare)
        return bought.gpus <= self._max_gpus and sum(bought.counts) < MAX_REPLICAS and self.cost(design) < ceiling

    def _all_confirmed(self) -> bool:
        return all(verdict.passed for verdict in self._runner.gather(map(self._judge.confirm, self.best.values())))

    def _is_barred(self) -> bool:
        """A varied key may be the limit itself."""
        if self.best or any(shape.setting for shape in self._shapes):
            return False
        return any(map(self._judge.is_over_the_rate_limit, self._judge.searched.values()))

    def _keep(self, family: Family, design: Design | None) -> None:
        if design and design.pays_as_it_goes:
            self._held[design.layout_key] = min(self._share_held(design), self._held.get(design.layout_key, 1))
        if design and self.paid(design) < self.paid(self.best.get(family)):
            self.best[family] = design

    def _cheapest(self, *, priced: bool) -> float:
        return min((self.paid(design) for design in self.best.values() if design.is_priced == priced), default=inf)

    def _waves(self, *roles: str) -> list[list[Shape]]:
        shapes = [shape for shape in self._shapes if shape.pool.config.role in roles]
        return [[shape for shape in shapes if shape.wave == wave] for wave in sorted({s.wave for s in shapes})]

    def _colocated(self) -> None:
        """On each GPU the most promising shape is sized first. The rest then only have to show that they beat it."""
        first, *later = self._waves("both") or [[]]
        guesses = dict(zip(first, self._runner.gather(map(self._guess, first)), strict=True))
        leaders = list({shape.gpu: shape for shape in sorted(first, key=lambda shape: -guesses[shape])}.values())
        for shapes in (leaders, [shape for shape in first if shape not in leaders], *later):
            found = list(filter(None, self._runner.gather(self._fewest_alone(s, self._ceiling(s)) for s in shapes)))
            self.others += found
            for design in sorted(found, key=lambda design: _latency(self._judge.searched[design])):
                self._keep(("colocated", design.gpu), design)
            if self._is_barred():
                return

    def _guess(self, shape: Shape) -> Search[float]:
        """What it would cost at saturation, from a run of the fewest replicas that is usually over quickly."""
        design = Design((shape,), (self.least[shape],))
        if not (self.is_allowed(design) and (yield from self._judge.could_ever_pass(shape))):
            return inf
        verdict = yield from self._judge.search(design)
        if not (verdict.summary and verdict.summary.completed):
            return inf
        return design.weight * (1 if verdict.passed else max(1.01, verdict.summary.load_factor or 0))

    def _ceiling(self, shape: Shape) -> float:
        """Ties between first choices are kept. Other batch limits must win outright, or be all that their GPU has."""
        own, cheapest = self.paid(self.best.get(("colocated", shape.gpu))), self._cheapest(priced=shape.is_priced)
        if not shape.wave:
            least = Design((shape,), (self.least[shape],))
            # What an autoscaled shape holds on average cannot be told from its peak.
            return inf if least.pays_as_it_goes and least.weight < own else own * (1 + 1e-9)
        if own == inf:
            return WORTH_SHOWING * cheapest
        return cheapest if shape.is_priced else own

    def _disaggregated(self) -> None:
        """Each side is first sized with a partner that takes no time, which bounds every pair that it is in.

        Other batch limits come after every family's first choices, whose best they have to beat.
        """
        needs: dict[Shape, int] = {}
        waves = self._waves("prefill", "decode")
        for is_tuned, group in ((False, waves[:1]), (True, waves[1:])):
            for shapes in group:
                found = self._runner.gather(self._side_needs(shape, dict(needs)) for shape in shapes)
                needs |= {shape: count for shape, count in zip(shapes, found, strict=True) if count}
            self._pair_up(needs, is_tuned=is_tuned)

    def _pair_up(self, needs: dict[Shape, int], *, is_tuned: bool) -> None:
        prefills, decodes = ([s for s in needs if s.pool.config.role == role] for role in ("prefill", "decode"))
        families: dict[Family, list[Design]] = {}
        for prefill, decode in product(prefills, decodes):
            if bool(prefill.wave or decode.wave) != is_tuned:
                continue
            is_mixed = prefill.gpu != decode.gpu
            if prefill.setting == decode.setting and (not is_mixed or (prefill.is_priced and decode.is_priced)):
                pair = Design(
                    (prefill, decode), tuple(self._side_bound(side, needs[side]) for side in (prefill, decode))
                )
                families.setdefault(("disaggregated", MIXED if is_mixed else prefill.gpu), []).append(pair)
        for is_mixed in (False, True):
            now = {family: pairs for family, pairs in families.items() if (family[1] == MIXED) == is_mixed}
            for family, design in zip(now, self._runner.gather(map(self._cheapest_pair, now.values())), strict=True):
                self._keep(family, design)

    def _side_needs(self, shape: Shape, known: dict[Shape, int]) -> Search[int | None]:
        """At least so many replicas; None if no number will do, or none that could be worth it."""
        cheapest = self._cheapest(priced=shape.is_priced)
        partners = (other for other in self._shapes if other.pool.config.role not in ("both", shape.pool.config.role))
        least = (Design((other,), (self.least[other],)) for other in partners if other.is_priced == shape.is_priced)
        ceiling = cheapest * (1 if shape.wave else WORTH_SHOWING) - min((each.weight for each in least), default=0)
        if self._judge.requests.users and shape.pool.config.role == "prefill" and not self._judge.partner_step_ms:
            ceiling = inf  # Only whether any number will do can be learnt.
        kin = min((count for other, count in known.items() if other.layout_key == shape.layout_key), default=0)
        if kin:  # Only whether other batch limits need fewer is of interest.
            ceiling = min(ceiling, self.cost(Design((shape,), (kin,))))
        design = yield from self._fewest_alone(shape, ceiling, likely=not shape.wave)
        return design.counts[0] if design else kin or None

    def _side_bound(self, shape: Shape, needs: int) -> int:
        """A closed loop's users press harder on a side that has them to itself."""
        if not self._judge.requests.users:
            return needs
        if shape.pool.config.role == "prefill" and not self._judge.partner_step_ms:
            return self.least[shape]
        return max(self.least[shape], int(_CLOSED_LOOP_SHARE * needs))

    def _cheapest_pair(self, pairs: list[Design]) -> Search[Design | None]:
        """Pairs that could win are all searched. Of the rest, a few show what the family costs."""
        best, cheapest, shown = None, self._cheapest(priced=pairs[0].is_priced), 0
        for least in sorted(pairs, key=lambda pair: (self.cost(pair), sum(shape.wave for shape in pair.shapes))):
            ceiling = min(self.cost(best), cheapest)
            if best is None and shown < _PAIRS_FOR_SHOW and not any(shape.wave for shape in least.shapes):
                ceiling, shown = WORTH_SHOWING * cheapest, shown + 1
            best = (yield from self._cheapest_split(least, ceiling)) or best
        return best

    def _cheapest_split(self, least: Design, ceiling: float) -> Search[Design | None]:
        """The ratio of prefill to decode replicas, from their lower bounds up."""
        best, (prefills, decodes) = None, least.counts

        def split(prefills: int, decodes: int) -> Design:
            return Design(least.shapes, (prefills, decodes))

        if not (self.is_allowed(least, ceiling) and (yield from self._tuned_sides_could_do(least, ceiling))):
            return None
        for growth in _GROWTH:
            design = split(ceil(prefills * (1 + growth)), ceil(decodes * (1 + growth)))
            if not self.is_allowed(design, ceiling):
                break
            if (verdict := (yield from self._judge.search(design))).passed:
                best, ceiling = design, self.cost(design)
                break
            if not self._more_could_help(verdict, min(design.counts)):
                return None
        else:
            return None
        corner = self._corner(least, ceiling)
        if corner.counts[0] < prefills or sum(corner.counts) > MAX_REPLICAS:
            return best
        if not best and not (yield from self._judge.search(corner)).passed:
            return None
        for count in range(
            decodes, corner.counts[1] + 1, ceil(_RATIO_STEP * decodes)
        ):  # Along the edge of what would be cheaper.
            best = (yield from self._fewest(lambda n, count=count: split(n, count), prefills, ceiling)) or best  # type: ignore[misc]
            ceiling = min(ceiling, self.cost(best))
        return best

    def _tuned_sides_could_do(self, least: Design, ceiling: float) -> Search[bool]:
        """Their bounds are only their kin's. One run of a side alone can rule out all the pairs that it is in."""
        if self._judge.requests.users or ceiling == inf or not any(shape.wave for shape in least.shapes):
            return True
        for shape, most in zip(least.shapes, self._corner(least, ceiling).counts, strict=True):
            if shape.wave and not (yield from self._judge.search(Design((shape,), (most,)))).passed:
                return False
        return True

    def _corner(self, least: Design, ceiling: float) -> Design:
        """The most of each side that the ceiling allows beside the fewest of the other."""
        prefills, decodes = least.counts
        most_prefills = self._most(lambda count: Design(least.shapes, (count, decodes)), ceiling)
        most_decodes = self._most(lambda count: Design(least.shapes, (prefills, count)), ceiling)
        return Design(least.shapes, (most_prefills, most_decodes))

    def _fewest_alone(self, shape: Shape, ceiling: float, *, likely: bool = False) -> Search[Design | None]:
        """Where no number of replicas would do with other batch limits, it starts from the last that was tried."""
        least = Design((shape,), (self.least[shape],))
        if not (self.is_allowed(least, ceiling) and (yield from self._judge.could_ever_pass(shape))):
            return None
        if plenty := self._gave_up_at.get(shape.layout_key):
            design = Design((shape,), (plenty,))
            if self.is_allowed(design, ceiling) and not (yield from self._judge.search(design)).passed:
                return None
        return (
            yield from self._fewest(lambda count: Design((shape,), (count,)), self.least[shape], ceiling, likely=likely)
        )

    def _fewest(
        self, design: Callable[[int], Design], least: int, ceiling: float, *, likely: bool = False
    ) -> Search[Design | None]:
        """Under a ceiling that it is not likely to beat, one run of the most that it allows usually settles it."""
        most = self._most(design, ceiling)
        if most < least:
            return None
        missed, passed, growth = least - 1, (least if likely or ceiling == inf else most), 0.1
        from_above = passed == most
        while not (verdict := (yield from self._judge.search(design(passed)))).passed:
            if not self._more_could_help(verdict, passed):
                if len(shapes := design(passed).shapes) == 1 and passed >= LONE * verdict.most_in_flight > 0:
                    self._gave_up_at[shapes[0].layout_key] = passed
                return None
            if passed == most or self._scaling_is_in_vain(design(passed), design(missed)):
                return None
            load = (verdict.summary and verdict.summary.load_factor) or 0
            if 0 < load < _LIGHT_LOAD:  # Then little but a lone request's latency is left to gain.
                growth = max(growth, 2 if missed < least else LONE * verdict.most_in_flight / passed)
            missed, passed = passed, min(most, ceil(passed * max(1 + growth, min(_USUAL_MARGIN * load, 8))))
            growth = growth if load > 1.05 else min(3 * growth, 8)
        step = 1 if from_above else passed
        while passed - missed > 1:
            count = max(passed - step, missed + 1, isqrt(missed * passed))
            if (yield from self._judge.search(design(count))).passed:
                passed, step = count, 2 * step
            else:
                missed = count
        return design(passed)

    def _more_could_help(self, verdict: Verdict, replicas: int) -> bool:
        summary = verdict.summary
        if summary is None or not summary.completed:
            return False
        if self._judge.stressed.kv_transfer.gb_per_s and verdict.overloaded and (summary.link_busy or 0) > 0.98:
            return False
        if self._judge.is_too_small(verdict) or self._judge.is_over_the_rate_limit(verdict):
            return False
        return replicas < LONE * verdict.most_in_flight

    def _scaling_is_in_vain(self, failed: Design, smaller: Design) -> bool:
        """An autoscaler that may have more replicas costs no less, and may not want them."""
        runs = [self._judge.searched.get(design) for design in (failed, smaller)]
        if not (runs[0] and runs[0].summary and failed.autoscales):
            return False
        if runs[0].summary.gpus < failed.gpus:
            return True
        now_ms, before_ms = ((run and run.summary and run.summary.mean_e2el_ms) or inf for run in runs)
        is_no_quicker = failed.gpus >= 2 * smaller.gpus and now_ms > 0.99 * before_ms and not runs[0].overloaded
        best = self.best.get((failed.layout, failed.gpu)) if failed.is_priced else None
        return is_no_quicker or self.paid(failed) > self.paid(best)

    def largest(self, shape: Shape, ceiling: float) -> Design | None:
        count = self._most(lambda count: Design((shape,), (count,)), ceiling)
        return Design((shape,), (count,)) if count >= self.least[shape] else None

    def _most(self, design: Callable[[int], Design], ceiling: float) -> int:
        allowed, refused = 0, MAX_REPLICAS
        while refused - allowed > 1:
            count = (allowed + refused) // 2
            allowed, refused = (count, refused) if self.is_allowed(design(count), ceiling) else (allowed, count)
        return allowed


def _latency(verdict: Verdict) -> tuple[float, float]:
    summary = verdict.summary
    assert summary
    return -round(summary.slo_attainment or 0, 2), summary.p99_e2el_ms or 0
