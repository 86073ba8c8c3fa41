"""Stages that do the work of the only stage that reads them."""

from collections import Counter
from collections.abc import Sequence

from darkrun.runtime.cpu.memory import Value
from darkrun.runtime.cpu.stages.base import SAME_PIXEL, Stage
from darkrun.runtime.cpu.stages.direct import Depthwise
from darkrun.runtime.cpu.stages.lines import IntegerLines
from darkrun.runtime.cpu.stages.planes import HeadToPlanes, ToPlanes
from darkrun.runtime.cpu.stages.pointwise import Activation
from darkrun.runtime.cpu.stages.pooling import PoolWindows

Feeders = dict[Value, Stage]  # By its output, which is read once and has memory of its own.


def merged(stages: Sequence[Stage]) -> list[Stage]:
    reads = Counter(x for stage in stages for x in stage.inputs)
    feeders = {s.output: s for s in stages if reads[s.output] == 1 and not s.output.shared}
    kept = {stage: stage for stage in stages}
    for stage in stages:
        feeder = feeders.get(stage.source)
        if isinstance(feeder, IntegerLines) and _can_pool(feeder, stage):
            feeder.output, feeder.pooled = kept.pop(stage).output, True
            feeder.layers = range(feeder.layers.start, stage.layers.stop)
        elif isinstance(stage, ToPlanes) and (head := _head(stage, feeders)):
            kept[stage], replaced = head
            for each in replaced:
                del kept[each]
    return list(kept.values())


def _can_pool(conv: IntegerLines, pool: Stage) -> bool:
    """Mish and swish dip, so they cannot wait until the largest sum is known."""
    if not isinstance(pool, PoolWindows) or pool.mean or conv.other or conv.table:
        return False
    window, (_, height, width) = pool.window, pool.output.shape
    blocks = (window.size, window.stride, window.before) == ((2, 2), (2, 2), (0, 0))
    return blocks and pool.source.shape.plane == (2 * height, 2 * width)


def _head(last: ToPlanes, feeders: Feeders) -> tuple[Stage, list[Stage]] | None:
    """One stage for the end of a head, and those before ``last`` that it replaces."""
    first, affine = feeders.get(last.source), []
    if isinstance(first, Depthwise) and (first.window, first.slope) == (SAME_PIXEL, 1):
        affine.append(first)
        first = feeders.get(first.source)
    if not (isinstance(first, Activation) and first.op.function == "logistic"):
        return None
    whole = HeadToPlanes(
        target=last.target,
        layers=range(first.layers.start, last.layers.stop),
        source=first.source,
        output=last.output,
        spare=first.op.spare,
        affine=affine[0].filters if affine else None,
    )
    return whole, [first, *affine]
