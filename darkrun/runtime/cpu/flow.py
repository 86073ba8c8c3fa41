"""Which stages read what each one writes, and the order that keeps a large tensor in cache."""

from collections import defaultdict
from collections.abc import Sequence

from darkrun.runtime.cpu.memory import Value
from darkrun.runtime.cpu.stages.base import SAME_PIXEL, Stage


class Flow:
    """``stages`` are in an order in which they can run."""

    def __init__(self, stages: Sequence[Stage]) -> None:
        self.readers: dict[Stage, list[Stage]] = {stage: [] for stage in stages}
        self.writers: dict[Stage, list[Stage]] = {}
        self.users: dict[Value, list[Stage]] = defaultdict(list)  # By the value with the memory.
        self.beside = {value.root() for stage in stages for value in stage.side_inputs}
        parts: dict[Value, list[Stage]] = defaultdict(list)
        for stage in stages:
            found = (w for x in stage.inputs for w in parts[x.root()] if w.output.overlaps(x))
            self.writers[stage] = list(dict.fromkeys(found))
            for writer in self.writers[stage]:
                self.readers[writer].append(stage)
            parts[stage.output.root()].append(stage)
            for value in (*stage.inputs, stage.output):
                self.users[value.root()].append(stage)

    def feeds_only(self, stage: Stage, reader: Stage) -> bool:
        """Whether nothing else reads the stage's output, or lies beside it."""
        output = stage.output
        alone = not (output.shared or output in self.beside or output.address is not None)
        return alone and self.readers[stage] == [reader] and reader.window is not None


def reordered(stages: Sequence[Stage], flow: Flow, large: float) -> list[Stage]:
    """What shrinks a tensor of ``large`` bytes runs early, and what grows to that runs late."""
    order = list(stages)
    for stage in stages:
        shrinks = stage.source.bytes > max(large, 2 * stage.output.bytes)
        if shrinks and stage.keeps_rows and not stage.weight_words and flow.writers[stage]:
            order.remove(stage)
            order.insert(max(map(order.index, flow.writers[stage])) + 1, stage)
    for stage in stages:
        if stage.output.shared and stage.output.bytes > large and flow.readers[stage]:
            row = _pointwise_row(stage, flow)
            if row and row[-1].source.bytes <= stage.output.bytes:
                order = [each for each in order if each not in row]
                place = min(map(order.index, flow.readers[stage]))
                order[place:place] = row[::-1]
    return order


def _pointwise_row(last: Stage, flow: Flow) -> list[Stage]:
    """Backwards from ``last``, the stages that work for it alone and read no other pixel."""
    row: list[Stage] = []
    while last.window == SAME_PIXEL and not last.side_inputs:
        row.append(last)
        writer, *others = flow.writers[last] or [last]
        if others or not flow.feeds_only(writer, last):
            break
        last = writer
    return row
