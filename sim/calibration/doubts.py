"""Signs that results are not of the scenario's deployment, or that a fit should not be trusted."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from statistics import median

from hardware import MODEL_PRESETS, Model, gpu_presets
from sim.calibration.report import LABELS, CheckedPoint, FittedConstant, MedianError
from sim.calibration.results.point import BenchmarkPoint
from sim.scenario.deployment import DeployedPool
from sim.scenario.errors import ScenarioError
from sim.scenario.model import Scenario

# The default constants are seldom further than this factor from a measured TPOT.
_SURPRISING = 1.5
_POOR_ERROR = {"tpot": 0.1, "e2el": 0.15, "throughput": 0.15, "ttft": 0.5}
_NOMINAL_SIZE = 0.25
_GPU_VARIANT = re.compile(r"sxm|pcie|nvl|\d+gb|workstation")


def refuse_mixed_deployments(points: Sequence[BenchmarkPoint]) -> None:
    """A model is left to a warning, since one server may go by several names."""
    first: dict[str, BenchmarkPoint] = {}
    for point in points:
        for key, value in point.server.items():
            other = first.setdefault(key, point)
            if key != "model" and other.server[key].lower() != value.lower():
                raise ScenarioError(
                    f"{point.name}: its {key} is {value}, and that of {other.name} is {other.server[key]}; "
                    "a calibration is of one deployment, so keep the results of one"
                )


def other_decoding(point: BenchmarkPoint, scenario: Scenario) -> str | None:
    """The fit would take speculation on one side alone for a faster or a slower GPU."""
    speculates = any(pool.speculative for pool in scenario.pools.values())
    if point.speculated in (None, speculates):
        return None
    if speculates:
        return "it ran without speculative decoding; remove the pool's `speculative` while you calibrate"
    return "it ran with speculative decoding; describe that in the pool's `speculative`"


def mismatches(points: Sequence[BenchmarkPoint], pools: Sequence[DeployedPool]) -> Iterator[str]:
    """Where what the files say of their server contradicts the scenario."""
    pool = next(pool for pool in pools if pool.limits.role != "prefill")
    shard, config = pool.shard, pool.config
    ours = {"model": shard.model.name, "gpu": shard.gpu.name, "weight_dtype": shard.weight_dtype}
    ours |= {
        "kv_dtype": shard.kv_dtype,
        **{k: str(getattr(config, k)) for k in ("engine", "tp", "pp", "dp", "ep", "replicas")},
    }
    ours |= {key: str(value).lower() for key, value in pool.policy.options}
    others = defaultdict(list)
    for key, value in dict.fromkeys(item for point in points for item in point.server.items()):
        if key == "model":
            differs = _is_another_model(value, shard.model)
        elif key == "gpu":
            differs = isinstance(config.gpu, str) and _is_another_gpu(value, shard.gpu.name)
        else:
            differs = key in ours and value.lower() not in (ours[key], "auto")
        if differs:
            others[key].append(value)
    for key, values in others.items():
        yield f"The results name {key} {', '.join(values)}, but the scenario has {ours[key]}"
    models = {Path(name).name.lower(): name for point in points if (name := point.server.get("model"))}
    if len(models) > 1 and "model" not in others:
        yield f"The results name several models: {', '.join(models.values())}"


def _is_another_model(name: str, model: Model) -> bool:
    """Judged by the size and the family in its name, so that an alias passes."""
    name = name.lower()
    if sizes := [
        float(size) * 1e9 for size in re.findall(r"(?<![\w.])(\d+(?:\.\d+)?)b(?![a-z])", name.replace("_", "-"))
    ]:
        ours = (model.total_params, model.active_params)
        if all(abs(size / own - 1) > _NOMINAL_SIZE for size in sizes for own in ours):
            return True
    families = {re.split(r"[^a-z]", preset)[0] for preset in MODEL_PRESETS}
    its, own_families = (families.intersection(re.findall("[a-z]+", text)) for text in (name, model.name.lower()))
    return bool(its and own_families and its.isdisjoint(own_families))


def _is_another_gpu(name: str, preset: str) -> bool:
    if name.lower() in gpu_presets():
        return name.lower() != preset
    chip = {word for word in preset.split("-") if not _GPU_VARIANT.fullmatch(word)}
    return not chip <= set(re.findall(r"[a-z\d]+", name.lower()))


def surprises(points: Sequence[CheckedPoint]) -> Iterator[str]:
    for kind in ("tpot", "e2el", "throughput", "ttft"):  # The steadiest that was measured.
        if figures := [point.figures[kind] for point in points if kind in point.figures]:
            ratio = median(figure.measured / figure.before for figure in figures)
            if not 1 / _SURPRISING < ratio < _SURPRISING:
                yield (
                    f"Measured {LABELS[kind]} is {ratio:.3g} times what was predicted, as if of another model or GPU; "
                    "check those, the precision, tp and the units"
                )
            return


def poor_fit(
    points: Sequence[CheckedPoint], errors: Mapping[str, MedianError], fitted: Mapping[str, FittedConstant]
) -> Iterator[str]:
    if bound := [name for name, constant in fitted.items() if constant.at_bound]:
        yield f"At the end of its physical range: {', '.join(bound)}; the scenario may not describe this server"
    if poor := [
        f"{LABELS[kind]} {error.after:.0%}" for kind, error in errors.items() if error.after > _POOR_ERROR[kind]
    ]:
        yield f"Large errors remain ({', '.join(poor)}); check the batch limits, the KV cache and prefix caching"
    elif misses := [
        (miss, LABELS[kind], point.load)
        for point in points
        for kind, figure in point.figures.items()
        if (miss := abs(figure.after / figure.measured - 1)) > 2 * _POOR_ERROR[kind]
    ]:
        error, label, load = max(misses)
        yield f"The median hides an error of {error:.0%} in {label} at {load}; do not trust loads like that one"
    if (tpot := errors.get("tpot")) and tpot.after > tpot.before + 0.01:
        yield "TPOT is predicted less well than before; measure more points, or do without this calibration"
