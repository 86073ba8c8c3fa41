"""The pixels of many sources, read ahead of the network that takes them."""

from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import replace
from functools import partial
from typing import Any

from darkrun.media.pictures import read_pixels, source_of
from darkrun.media.sources import Item, expand, find
from darkrun.pipeline.overlap import ordered_map
from darkrun.support.errors import DarkrunError

OnError = Callable[[DarkrunError], object]

READERS = 2  # Threads that decode. Each picture in waiting costs its full size in memory.


def feed(sources: Any, channels: int, bgr: bool, on_error: OnError | None) -> Iterator[Item]:
    """Each picture and frame in order, with its pixels as ``picture``."""
    read = partial(_read, channels=channels)

    def read_ahead(item: Item) -> Item:
        return item if item.kind == "live" and item.frame is None else read(item)

    with closing(ordered_map(read_ahead, _items(sources, channels, bgr), READERS)) as items:
        for waiting in items:
            # A camera is opened only now, since its frames would go stale in the queue.
            live = waiting.kind == "live" and waiting.frame is None
            for item in map(read, expand(waiting.picture)) if live else [waiting]:
                if item.error is None:
                    yield item
                elif on_error is None:
                    raise item.error
                else:
                    on_error(item.error)


def _items(sources: Any, channels: int, bgr: bool) -> Iterator[Item]:
    for item in find(sources):
        if item.kind == "video":
            yield from expand(item.picture)
        elif item.given:
            # Copied at once: its owner may reuse or close it when asked for the next.
            own = _read(item, channels, bgr)
            pixels = None if own.error else own.picture.copy(order="K")
            yield replace(own, picture=pixels, source=source_of(item.picture))
        else:
            yield item


def _read(item: Item, channels: int, bgr: bool = False) -> Item:
    if item.error:
        return item
    try:
        return replace(item, picture=read_pixels(item.picture, channels=channels, bgr=bgr))
    except DarkrunError as error:
        return replace(item, error=error)
