"""Each kernel's arguments. ``*_pixel`` and ``*_line`` are the strides to the next pixel and row."""

from typing import NamedTuple

from darkrun.runtime.native.abi import FloatPtr, IntPtr, defined_in

# Kernels have these positions compiled in, so they stand here, where the cache sees an edit.
FUNCTIONS = tuple("rectify clip step logistic tanh swish mish exp floor power gated".split())
TUNED_FUNCTIONS = ("logistic", "swish", "mish", "gated")  # Each has its own variant of ``Map``.
OPERATIONS = ("add", "multiply", "divide", "maximum")
SLIDING = ((3, 1), (3, 2), (5, 1))  # The window's side and stride, of each variant of ``Slide``.
GATE_PIECES = 32  # In the table of the function "gated".
PIXELS_AHEAD = 8  # How far a kernel with little arithmetic fetches the lines that it will write.
STEM_SUMS = 12  # The vectors in a tile of ``Stem``.


@defined_in("matmul")
class Matmul(NamedTuple):
    """``out = rectify(start + Σ x·w) + addend`` for one panel of filters.

    The sum runs over ``tap_rows`` × ``tap_columns`` runs of ``depth`` adjacent inputs, which makes
    it a direct convolution with no packing of the input.
    """

    x: FloatPtr
    x_pixel: int
    x_line: int
    out: FloatPtr
    out_pixel: int
    out_line: int
    pixels: int
    lines: int
    weights: FloatPtr  # [tap row][tap column][depth][panel]
    depth: int
    weights_line: int = 0  # Not 0 where each line has weights of its own, as in Winograd.
    tap_rows: int = 1
    tap_row_stride: int = 0
    tap_columns: int = 1
    tap_column_stride: int = 0
    start: int = 0  # FROM_ZERO, FROM_BIAS, or FROM_OUT to go on with an earlier call's sum.
    bias: FloatPtr = FloatPtr(0)
    slope: float = 1
    addend: FloatPtr = FloatPtr(0)
    addend_pixel: int = 0  # 0 if there is none.
    addend_line: int = 0
    ahead: FloatPtr = FloatPtr(0)  # With ``weights_line``: what to prefetch,
    ahead_line: int = 0  # and how much of it during each line.


FROM_ZERO, FROM_BIAS, FROM_OUT = range(3)


def matmul_variant(vectors: int, *, light: bool = False) -> int:
    """The light form starts from the bias, has one tap and fetches nothing: for short sums."""
    return 10 * light + vectors


@defined_in("paired", fewest_lanes=16)
class MultiplyPairs(NamedTuple):
    """``out = rectify(bias + Σ x·w) + addend``, where ``out`` and ``addend`` have half vectors."""

    x: FloatPtr
    x_pixel: int
    x_line: int
    out: FloatPtr
    out_pixel: int
    out_line: int
    pixels: int
    lines: int
    weights: FloatPtr  # [bias, then each pair of inputs][filter][2]
    pairs: int
    slope: float
    addend: FloatPtr
    addend_pixel: int  # 0 if there is none.
    addend_line: int


@defined_in("integer_matmul", bits=(16, 8))
class MultiplyRows(NamedTuple):
    """``out = function(bias + Σ x·w) + addend``, for the rows of ``Quantize`` and one panel."""

    x: FloatPtr
    x_pixel: int
    x_line: int
    out: FloatPtr
    out_pixel: int
    out_line: int
    pixels: int
    lines: int
    weights: FloatPtr  # From ``QuantizePanel``.
    depth: int  # In words, which make whole bursts.
    bias: FloatPtr
    gated: int = 0  # Whether the function is the table's, and not the rectifier.
    table: FloatPtr = FloatPtr(0)
    slope: float = 1
    addend: FloatPtr = FloatPtr(0)
    addend_pixel: int = 0  # 0 if there is none.
    addend_line: int = 0


@defined_in("integer_matmul", bits=(16, 8))
class MultiplyTiles(NamedTuple):
    """Winograd's products, of the tiles that ``TransformInput`` quantised and one panel."""

    x: FloatPtr
    x_tile: int
    x_point: int
    out: FloatPtr
    out_tile: int
    out_point: int
    tiles: int
    points: int
    weights: FloatPtr
    depth: int
    steps: FloatPtr  # Those of the first tile, where ``TransformInput`` puts them.
    first: int = 0  # The number of the first point.


# The variant of both is the panel's vectors, or this: ``crossed.py`` on the widest panel, for a
# depth of whole vectors.
CROSSED, CROSSED_ROWS = 0, 5


@defined_in("integer_lines", bits=(16, 8))
class MultiplyLines(NamedTuple):
    """As ``MultiplyRows``, for a window on the lines of ``QuantizeLines``.

    Its taps make runs of ``depth`` adjacent words. With ``pooled`` it stores 2×2 maxima.
    """

    x: FloatPtr
    x_pixel: int  # From one window to the next.
    x_line: int
    out: FloatPtr
    out_pixel: int
    out_line: int
    pixels: int  # After pooling, as is the next.
    lines: int
    weights: FloatPtr  # From ``QuantizePanel``, with each run's total.
    depth: int
    bias: FloatPtr
    gated: int
    table: FloatPtr
    slope: float
    addend: FloatPtr
    addend_pixel: int  # 0 if there is none.
    addend_line: int
    height: int
    top: int  # Where the first window starts. Lines outside ``height`` count as zeros.
    stride: int
    tap_rows: int
    dilation: int
    row_runs: int  # In each row of the window. All rows have MOST_RUNS at most.
    run_stride: int
    short: int  # Whether every sum stays within SHORT_SUM.
    pooled: int


MOST_RUNS, SHORT_SUM = 64, 1 << 22


@defined_in("quantize", bits=(16, 8))
class Quantize(NamedTuple):
    """Each pixel as one row of integers.

    A row has ``ROW_HEADER`` words in front, and needs room for its last vector to be written whole.
    """

    x: FloatPtr
    x_pixel: int
    x_line: int
    out: FloatPtr
    out_pixel: int
    out_line: int
    pixels: int  # QUANTIZED_TOGETHER at least.
    lines: int
    channels: int
    levels: int  # The integers run from −levels to levels.


ROW_HEADER, QUANTIZED_TOGETHER = 4, 4


@defined_in("quantize", bits=(16, 8))
class QuantizeLines(NamedTuple):
    """Each line as one such row, with ``left`` and ``right`` pixels of zeros."""

    x: FloatPtr
    x_pixel: int
    x_line: int
    out: FloatPtr
    out_pixel: int
    out_line: int
    pixels: int
    lines: int
    channels: int
    levels: int
    left: int
    right: int


@defined_in("quantize_weights", bits=(16, 8))
class QuantizePanel(NamedTuple):
    """For each point, the weights ``Σ factors·x`` as integers, with a step for each filter.

    ``PANEL_HEADER`` rows come first: where sums start, the steps, and minus the integers' totals.
    """

    x: FloatPtr  # [depth][tap][width]
    depth: int  # In whole bursts of words.
    taps: int
    width: int
    factors: FloatPtr  # [point][tap]
    points: int
    levels: int  # The largest integer.
    per_total: float  # One over the most that a filter's integers may add up to, without signs.
    room: FloatPtr  # For ``ROUNDED_TOGETHER`` × ``depth`` vectors.
    out: FloatPtr  # [point][header, then each word][width]
    out_point: int
    # For ``MultiplyLines``, the depth is ``runs`` of ``run_taps`` taps, each of so many channels.
    runs: int = 0  # Minus each one's total follows the last word.
    run_taps: int = 0
    channels: int = 0


PANEL_HEADER, ROUNDED_TOGETHER = 3, 4


@defined_in("binary", popcount=True)
class BinaryMatmul(NamedTuple):
    """``out = rectify(α·(terms − 2·mismatches) + bias)``, over words of signs.

    The variant that gives signs sets those whose mismatches are fewer than the int32 in ``bias``.
    """

    x: FloatPtr
    x_pixel: int
    x_line: int
    out: FloatPtr
    out_pixel: int
    out_line: int
    pixels: int
    lines: int
    weights: FloatPtr
    depth: int
    tap_rows: int
    tap_row_stride: int
    tap_columns: int
    tap_column_stride: int
    terms: int
    alpha: FloatPtr
    bias: FloatPtr
    slope: float
    first_sign: int  # Where in the word at ``out`` the panel's signs start.


def binary_variant(vectors: int, to_signs: bool) -> int:
    return 10 * to_signs + vectors


@defined_in("binary", popcount=True)
class AnySign(NamedTuple):
    """``Pooling``'s maximum, on signs."""

    x: IntPtr
    x_pixel: int
    x_line: int
    out: IntPtr
    out_pixel: int
    out_line: int
    pixels: int
    lines: int
    words: int
    height: int
    width: int
    top: int
    left: int
    rows: int
    columns: int
    stride_y: int
    stride_x: int


@defined_in("binary", popcount=True)
class PackSigns(NamedTuple):
    """Whether each channel is above zero. Each byte of a word has its signs in its low bits."""

    x: FloatPtr
    x_pixel: int
    x_line: int
    out: IntPtr
    out_pixel: int
    out_line: int
    pixels: int
    lines: int
    channels: int


@defined_in("stem", bits=(32, 16))
class Stem(NamedTuple):
    """A 3×3 convolution of planes, for panels of two vectors of filters or one.

    The variant is that number. With pooling, ``pixels`` and ``lines`` count the pooled output, and
    the weights have four transformed rows.

    On int16, all that lies under a row of output shares a scale, and ``weights`` is a panel from
    ``QuantizePanel``, in the order in which the kernel pairs its inputs.
    """

    x: FloatPtr  # [plane][row][column]
    planes: int
    height: int
    width: int
    top: int  # The first row under the output. It is negative in the padding.
    left: int  # The columns of padding.
    out: FloatPtr
    out_pixel: int
    out_line: int
    pixels: int
    lines: int
    panels: int
    weights: FloatPtr  # [row][plane][column][panel]
    weights_panel: int
    bias: FloatPtr
    slope: float
    stride: int  # 1 or 2.
    pooled: int  # Only at stride 1.
    levels: int
    line: int  # Whole vectors that hold a padded row, and what a tile reads.
    room: FloatPtr  # For two lines, and four more for each plane.
    alarm: FloatPtr  # Set to 1 if those rows may hold a NaN or an infinity.


@defined_in("depthwise")
class Depthwise(NamedTuple):
    """Each channel of a padded input with its own filter."""

    x: FloatPtr
    x_pixel: int  # From one window to the next.
    x_line: int
    out: FloatPtr
    out_pixel: int
    out_line: int
    pixels: int
    lines: int
    vectors: int
    weights: FloatPtr  # [vector][bias, then each tap][lanes]
    tap_rows: int
    tap_row_stride: int
    tap_columns: int
    tap_column_stride: int
    slope: float


@defined_in("sliding")
class Slide(NamedTuple):
    """As ``Depthwise``, for the windows in ``SLIDING``. The variant is the index there.

    Half a window of padding is implied, which spares a padded copy.
    """

    x: FloatPtr
    x_pixel: int  # From one pixel to the next.
    x_line: int
    out: FloatPtr
    out_pixel: int
    out_line: int
    pixels: int
    lines: int
    vectors: int
    weights: FloatPtr
    slope: float
    height: int
    width: int
    top: int  # Where the first window starts.


@defined_in("winograd_input", bits=(32, 16, 8))
class TransformInput(NamedTuple):
    """``Bᵀ·d·B`` for a run of tiles, numbered row by row. The variant is the scheme's.

    On integers each point is quantised symmetrically. A tile's steps come after its last point, as
    further points of one vector each.
    """

    x: FloatPtr
    x_pixel: int
    x_line: int
    height: int
    width: int
    top: int  # Where tile 0 starts, which may be in the padding.
    left: int
    across: int  # Tiles in a row.
    first: int
    tiles: int
    vectors: int
    out: FloatPtr
    out_tile: int
    out_point: int
    rows: int  # Of the points to make. A tile that an edge cuts short needs fewer,
    columns: int
    down: FloatPtr  # and has matrices of its own, as [input][LONGEST_SPAN].
    along: FloatPtr
    room: FloatPtr  # ``Scheme.room`` for each vector. Floats need it for FLOAT_VECTORS at most.
    channels: int
    levels: int


LONGEST_SPAN, FLOAT_VECTORS = 9, 8
STEPS_ROOM = 96  # The largest tile's 81 points, in whole vectors.


@defined_in("winograd_input")
class ExpandFilters(NamedTuple):
    """One row of ``G·g·Gᵀ`` from that row of ``G·g``. The variant is the scheme's."""

    half: FloatPtr  # [depth][3][panel]
    depth: int
    vectors: int
    out: FloatPtr  # [point][depth][panel]
    out_point: int


@defined_in("winograd_output")
class TransformOutput(NamedTuple):
    """``function(Aᵀ·m·A + bias) + addend``, or with ``pooled`` the 2×2 maxima of that."""

    products: FloatPtr  # [tile][point][widest panel]
    products_tile: int
    across: int
    first: int
    tiles: int
    rows: int  # Of each tile's points. The rest count as zero.
    columns: int
    vectors: int
    out: FloatPtr
    out_pixel: int
    out_line: int
    height: int  # Before pooling.
    width: int
    bias: FloatPtr
    function: int
    table: FloatPtr
    slope: float
    addend: FloatPtr
    addend_pixel: int  # 0 if there is none.
    addend_line: int
    pooled: int


@defined_in("elementwise")
class Map(NamedTuple):
    """``out = FUNCTIONS[function](x)``, but for the channels where ``spare`` is 1."""

    x: FloatPtr
    x_pixel: int
    x_line: int
    out: FloatPtr
    out_pixel: int
    out_line: int
    pixels: int
    lines: int
    vectors: int
    function: int
    table: FloatPtr
    a: float
    b: float
    spare: FloatPtr
    spared: int  # Whether there are any such.


@defined_in("elementwise")
class TransposeHead(NamedTuple):
    """``Transpose`` of ``logistic(x)·scale + shift``. Where ``spare`` is 1, x is not activated."""

    x: FloatPtr
    x_row: int
    x_line: int
    out: FloatPtr
    out_row: int
    out_line: int
    rows: int
    lines: int
    columns: int
    spare: FloatPtr  # For each column, as are the next two.
    scale: FloatPtr
    shift: FloatPtr


@defined_in("elementwise")
class Zip(NamedTuple):
    """``out = OPERATIONS[operation](x, other)``."""

    x: FloatPtr
    x_pixel: int
    x_line: int
    out: FloatPtr
    out_pixel: int
    out_line: int
    pixels: int
    lines: int
    vectors: int
    other: FloatPtr
    other_pixel: int
    other_line: int
    one_channel: int  # Whether ``other`` has one value a pixel.
    operation: int


@defined_in("rare")
class Runs(NamedTuple):
    """Each run of channels becomes its softmax or its sum. Other channels are not written."""

    x: FloatPtr
    x_pixel: int
    x_line: int
    out: FloatPtr
    out_pixel: int
    out_line: int
    pixels: int
    lines: int
    runs: IntPtr  # Pairs of first channel and count.
    run_count: int
    softmax: int


@defined_in("movement")
class Pooling(NamedTuple):
    """Windows are clipped to ``height`` × ``width``, which spares a padded copy."""

    x: FloatPtr
    x_pixel: int
    x_line: int
    out: FloatPtr
    out_pixel: int
    out_line: int
    pixels: int
    lines: int
    vectors: int
    height: int
    width: int
    top: int  # Where the first window starts.
    left: int
    rows: int
    columns: int
    stride_y: int
    stride_x: int
    mean: int


@defined_in("rare")
class FollowMaxima(NamedTuple):
    """Moves values between ``small``, one for each window of ``guide``, and ``large``."""

    guide: FloatPtr
    guide_pixel: int
    guide_line: int
    large: FloatPtr  # Its rows from ``first_row`` up to ``stop_row``.
    large_pixel: int
    large_line: int
    first_row: int
    stop_row: int
    small: FloatPtr
    small_pixel: int
    small_line: int
    pixels: int
    lines: int
    vectors: int
    height: int
    width: int
    top: int
    left: int
    rows: int
    columns: int
    stride_y: int
    stride_x: int
    mode: int


OVERWRITE, ACCUMULATE, PICK = range(3)


@defined_in("movement")
class Copy(NamedTuple):
    """Copies exactly ``length`` floats a pixel, then writes ``zeros`` zeros after them."""

    x: FloatPtr
    x_pixel: int
    x_line: int
    out: FloatPtr
    out_pixel: int
    out_line: int
    pixels: int
    lines: int
    length: int
    zeros: int = 0


@defined_in("movement")
class Transpose(NamedTuple):
    """``out[j][i] = x[i][j]`` for each line."""

    x: FloatPtr
    x_row: int
    x_line: int
    out: FloatPtr
    out_row: int
    out_line: int
    rows: int
    lines: int
    columns: int


@defined_in("movement")
class Select(NamedTuple):
    """Each pixel from the row and column that two tables name, or zeros for −1."""

    x: FloatPtr
    x_pixel: int
    x_line: int
    out: FloatPtr
    out_pixel: int
    out_line: int
    pixels: int
    lines: int
    vectors: int
    rows: IntPtr
    columns: IntPtr


@defined_in("rare")
class Gather(NamedTuple):
    """Each float from the offset that a dense table names."""

    x: FloatPtr
    out: FloatPtr
    out_pixel: int
    out_line: int
    pixels: int
    lines: int
    length: int
    offsets: IntPtr


@defined_in("movement")
class PackPanel(NamedTuple):
    """``out[channel·out_channel + tap·out_tap + filter] = raw[filter][channel][tap]·scale``."""

    raw: FloatPtr
    scale: FloatPtr
    filters: int
    channels: int
    taps: int
    out: FloatPtr
    out_channel: int
    out_tap: int
