"""The loop that each thread runs over a tape."""

from darkrun.runtime.native.abi import FIRST_FREE_SLOT, SCRATCH
from darkrun.runtime.native.calls import MOST_ARGUMENTS, PIXEL_FIELDS, Run, Where
from darkrun.runtime.native.entry import inline, kernel
from darkrun.runtime.native.scalars import (
    atomic_add,
    atomic_load,
    call_kernel,
    call_procedure,
    pause,
    stack_words,
)

SPINS = 2000  # Before yielding the core, which the thread being waited for may need.
PATIENCE = 10 * SPINS  # Some milliseconds, after which a helper stops waiting for the caller.
MOST_HELPING = 3  # The threads that come to one share, besides its own.
X, X_PIXEL, OUT, OUT_PIXEL, PIXELS = map(
    PIXEL_FIELDS.index, ["x", "x_pixel", "out", "out_pixel", "pixels"]
)


@inline
def idle(run: Run, spins: int) -> None:
    if spins < SPINS:
        pause()
    else:
        call_procedure(run.give_way)


@inline
def wait_for(run: Run, tasks: int) -> None:
    spins = 0
    while atomic_load(run.done) < tasks:
        spins += 1
        idle(run, spins)


@inline
def caller_comes(run: Run) -> bool:
    for spins in range(PATIENCE):
        if atomic_load(run.begun):
            return True
        idle(run, spins)
    return False


@inline
def finish_share(run: Run, step: int, owner: int) -> int:
    """Do the tasks of this share that no other thread takes first, and count them."""
    first, count = run.steps[step], run.steps[step + 1] - run.steps[step]
    start, stop = count * owner // run.threads, count * (owner + 1) // run.threads
    claimed, finished = run.claimed + (owner * run.claimed_stride + step), 0
    while start + atomic_load(claimed) < stop:
        task = start + atomic_add(claimed, 1)
        if task < stop:
            at = run.tasks[first + task]
            while at < run.tasks[first + task + 1]:
                call_kernel(run.words[at], run.words + (at + 2), run.bases)
                at += run.words[at + 1]
            finished += 1
    return finished


@inline
def join_step(run: Run, step: int) -> None:
    """Finish this thread's share, then help with those whose numbers it draws.

    All threads draw from one counter, so together they look at each share only a few times.
    """
    count = run.steps[step + 1] - run.steps[step]
    rounds = min(MOST_HELPING, run.threads - 1, (count + run.threads - 1) // run.threads)
    drawn, draws = run.claimed + (run.threads * run.claimed_stride + step), rounds * run.threads
    owner = run.me
    while True:
        finished = finish_share(run, step, owner)
        if finished > 0:  # Told at once, since others may be waiting.
            atomic_add(run.done, finished)
        if atomic_load(drawn) >= draws:
            break
        owner = atomic_add(drawn, 1) % run.threads


@kernel
def run_tape(run: Run) -> None:
    """Take tasks from this thread's share of each step, then from the others' shares.

    Shares keep neighbouring rows in one core's cache from step to step. Since any thread may take
    any task, one that is late or absent costs only time.

    No task starts before the caller is in here, where no exception can reach it until the last one
    is done. So the memory that it keeps alive outlives every task.
    """
    if run.me == 0:
        atomic_add(run.begun, 1)
    elif not caller_comes(run):
        return
    on_step, run.bases[SCRATCH] = run.on_step[0], run.scratch[0]
    for index in range(run.buffer_count):
        run.bases[FIRST_FREE_SLOT + index] = run.buffers[index]
    for step in range(run.step_count):
        wait_for(run, run.steps[step])
        if on_step:
            call_procedure(on_step)
        if atomic_load(run.done) < run.steps[step + 1]:
            join_step(run, step)
    if run.me == 0:
        wait_for(run, run.steps[run.step_count])
    if on_step:
        call_procedure(on_step)


@inline
def passes(w: Where, pixel: int) -> bool:
    found = False
    for index in range(w.length):
        found |= w.values[pixel * w.values_pixel + index] > w.threshold[0]
    return found


@kernel
def call_where(w: Where) -> None:
    words, start = stack_words(MOST_ARGUMENTS), 0
    while start < w.pixels:
        stop = start
        while stop < w.pixels and passes(w, stop):
            stop += 1
        inner = w.inner
        for _ in range(w.calls if stop > start else 0):
            for index in range(inner[1] - 2):
                words[index] = inner[2 + index]
            words[X] += 4 * start * words[X_PIXEL]
            words[OUT] += 4 * start * words[OUT_PIXEL]
            words[PIXELS] = stop - start
            call_kernel(inner[0], words, w.bases)
            inner = inner + inner[1]
        start = stop + 1
