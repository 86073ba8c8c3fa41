"""Every op gives the right result or a clear error, whatever it is given."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from darkrun import ArgumentError, LimitError, ops
from tests.arrays import DISGUISES, NOT_NUMBERS

X = np.arange(96, dtype=np.float32).reshape(2, 4, 2, 6)
INDEXES = np.broadcast_to(np.arange(2)[:, None] * 24 + np.arange(6) * 2, X.shape)

# Each takes an array like X, of the given batch size.
OPS = {
    "maxpool": lambda x, n=2, **keys: ops.maxpool(x, **keys),
    "maxunpool": lambda x, n=2, **keys: ops.maxunpool(x, INDEXES[:n], **keys),
    "maxpool_backward": lambda x, n=2: ops.maxpool_backward(x, INDEXES[:n], (n, 4, 4, 12)),
    "reorg": lambda x, n=2, **keys: ops.reorg(x, **keys),
    "reorg3d": lambda x, n=2, **keys: ops.reorg3d(x, **keys),
    "im2col": lambda x, n=2, **keys: ops.im2col(x, **keys),
}
every_op = pytest.mark.parametrize("op", OPS.values(), ids=OPS)
every_disguise = pytest.mark.parametrize("disguise", DISGUISES.values(), ids=DISGUISES)


@every_op
@every_disguise
def test_any_array_of_numbers(op, disguise):
    got = op(disguise(X))
    assert got.dtype == np.float32
    assert_array_equal(got, op(X))


@every_disguise
def test_any_array_of_columns_or_indexes(disguise):
    cols = ops.im2col(X)
    assert_array_equal(ops.col2im(disguise(cols), X.shape), ops.col2im(cols, X.shape))
    indexes = disguise(INDEXES.astype(np.float32))
    assert_array_equal(ops.maxunpool(X, indexes), ops.maxunpool(X, INDEXES))


@every_op
def test_the_input_is_left_alone_and_the_result_is_new(op):
    x = X.copy()
    op(x)[:] = -1
    assert_array_equal(x, X)


@every_op
def test_an_empty_batch(op):
    assert op(X[:0], 0).shape == (0, *op(X).shape[1:])


def test_an_empty_batch_of_columns():
    assert ops.col2im(ops.im2col(X[:0]), (0, 4, 2, 6)).shape == (0, 4, 2, 6)


@every_op
@pytest.mark.parametrize("x", NOT_NUMBERS.values(), ids=NOT_NUMBERS)
def test_no_array_of_numbers(op, x):
    with pytest.raises(ArgumentError, match=r"is no array|give an array of real numbers"):
        op(x)


@every_op
@pytest.mark.parametrize("shape", [(), (4, 2, 6), (1, 2, 4, 2, 6), (2, 0, 2, 6), (2, 4, 0, 6)])
def test_a_wrong_shape(op, shape):
    with pytest.raises(ArgumentError, match=r"has the shape .*; give \[N, C, H, W\]"):
        op(np.zeros(shape))


@pytest.mark.parametrize("name", ["maxpool", "maxunpool", "im2col"])
@pytest.mark.parametrize("key", ["size", "stride", "padding"])
@pytest.mark.parametrize("value", [-1, 1.5, "2", True, (), (2,), (2, 2, 2), (2, -1), 2**31, 10**30])
def test_a_wrong_window(name, key, value):
    with pytest.raises(ArgumentError, match=f"^{key} is "):
        OPS[name](X, **{key: value})


@pytest.mark.parametrize("name", sorted(OPS.keys() - {"maxpool_backward"}))
@pytest.mark.parametrize("stride", [0, None, 10**30])
def test_a_wrong_stride(name, stride):
    with pytest.raises(ArgumentError, match="stride"):
        OPS[name](X, stride=stride)


@pytest.mark.parametrize("op", [ops.maxpool, ops.im2col])
def test_a_window_that_does_not_fit(op):
    with pytest.raises(ArgumentError, match="a window of 3x3 does not fit planes of 6x2"):
        op(X, size=3, padding=0)


@pytest.mark.parametrize(
    "call",
    [
        lambda: ops.maxpool(X, padding=10**6),
        lambda: ops.maxpool(np.broadcast_to(0, (1, 1, 10**6, 10**6))),
        lambda: ops.reorg(np.broadcast_to(0, (10**10, 4, 2, 2))),
        lambda: ops.maxunpool(X, INDEXES, stride=10**6),
        lambda: ops.maxunpool(X, INDEXES, output_size=10**6),
        lambda: ops.maxpool_backward(X, INDEXES, (2, 4, 10**30, 10**30)),
        lambda: ops.im2col(X, size=10**5),
        lambda: ops.im2col(X[:0], size=2**31 - 1),
        lambda: ops.col2im(np.zeros((1, 1, 1)), (1, 1, 10**6, 10**6), size=1, stride=10**6),
    ],
)
def test_sizes_past_the_limits(call):
    with pytest.raises(LimitError, match="raise the limit with DARKRUN_MAX_"):
        call()


def test_raised_limits_cannot_overflow_the_indexes(monkeypatch):
    monkeypatch.setenv("DARKRUN_MAX_TENSOR", str(10**15))
    monkeypatch.setenv("DARKRUN_MAX_MEMORY", str(10**15))
    with pytest.raises(ArgumentError, match="too many cells for int32 indexes"):
        ops.maxunpool(X, INDEXES, output_size=50_000)
