"""How Winograd's tiles cover an output, and which of them need each point."""

from collections import defaultdict
from collections.abc import Iterable
from functools import lru_cache
from itertools import groupby
from typing import NamedTuple

from darkrun.backends.cpu.kernels.schemes import Scheme


class Tiling(NamedTuple):
    """Tiles are numbered row by row.

    A run of them is stored in that order too, except that the narrow ones, which only the right
    edge cuts short, come first. The tiles that need any one point then lie together.
    """

    scheme: Scheme
    height: int
    width: int

    @property
    def across(self) -> int:
        return self.scheme.tiles(self.width)

    @property
    def all(self) -> range:
        return range(self.scheme.tiles(self.height) * self.across)

    @property
    def products(self) -> int:
        """The multiplications for one channel and one filter."""
        return self.scheme.points_along(self.height) * self.scheme.points_along(self.width)

    def rows_of(self, tiles: range) -> range:
        """The rows of output that ``tiles`` touch."""
        first, stop = tiles.start // self.across, -(-tiles.stop // self.across)
        return range(first * self.scheme.side, min(stop * self.scheme.side, self.height))

    def places(self, tiles: range, run: range) -> tuple[int, int]:
        """Where in ``run`` the first narrow one of ``tiles`` is stored, and the first other."""
        before = self._narrow(range(run.start, tiles.start))
        return before, self._narrow(run) + tiles.start - run.start - before

    def groups(self, run: range) -> list[tuple[range, range]]:
        """Adjacent points that the same tiles need, and where those tiles are stored."""
        low = len(run) - len(self._of_full_height(run))
        corner = low > 0 and run.stop == len(self.all)
        rows, columns = map(self.scheme.last_span, (self.height, self.width))
        return _groups(self.scheme.span, rows, columns, len(run), self._narrow(run), low, corner)

    def groups_by_row(self, run: range) -> list[list[tuple[range, range]]]:
        """The same, cut at the end of each row of points. Only last rows can go unneeded."""
        rows: dict[int, list[tuple[range, range]]] = defaultdict(list)
        for points, tiles in self.groups(run):
            for row, part in groupby(points, lambda point: point // self.scheme.span):
                rows[row].append((_spanning(part), tiles))
        return list(rows.values())

    def _of_full_height(self, tiles: range) -> range:
        return range(tiles.start, min(tiles.stop, self.height // self.scheme.side * self.across))

    def _narrow(self, tiles: range) -> int:
        tall = self._of_full_height(tiles)
        row_ends = tall.stop // self.across - tall.start // self.across
        return row_ends if tall and self.width % self.scheme.side else 0


@lru_cache(256)
def _groups(
    span: int, rows: int, columns: int, count: int, narrow: int, low: int, corner: bool
) -> list[tuple[range, range]]:
    def needing(point: int) -> range:
        below, beyond = point // span >= rows, point % span >= columns
        return range(narrow if beyond else 0, count - (low if below else corner and beyond))

    return [
        (_spanning(points), tiles) for tiles, points in groupby(range(span**2), needing) if tiles
    ]


def _spanning(adjacent: Iterable[int]) -> range:
    first, *others = adjacent
    return range(first, first + 1 + len(others))
