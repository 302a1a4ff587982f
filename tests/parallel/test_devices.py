"""Batches and models over several devices."""

import os
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest

from jaxmdp.parallel.layout import Layout, block_of
from jaxmdp.randomness import high_word


@pytest.mark.slow
def test_on_four_virtual_devices():
    """JAX fixes the number of devices when it starts, so these tests get a process of their own."""
    here = Path(__file__).parent
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", here / "four_devices.py"]
    settings = os.environ | {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "4"}
    done = subprocess.run(
        command, cwd=here.parents[1], env=settings, capture_output=True, text=True, timeout=900
    )
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize(
    ("shape", "workers", "counts"),
    [((7,), 4, (4,)), ((5,), 4, (3,)), ((2, 2), 4, (2, 2)), ((3, 8), 4, (1, 4))],
)
def test_blocks_cover_a_batch(shape, workers, counts):
    members = np.arange(np.prod(shape)).reshape(shape)
    layout = Layout.best(shape, workers, [members], [0])
    assert layout.counts == counts
    blocks = np.array([block_of(members, layout.place(number, shape)) for number in range(workers)])
    assert blocks.shape[1:] == layout.block
    np.testing.assert_array_equal(np.unique(blocks), members.ravel())


def test_the_axis_with_the_large_arrays_is_cut():
    assert Layout.best((4, 8), 4, [np.zeros((8, 100)), np.zeros((4, 1))], [1, 0]).counts == (1, 4)


@pytest.mark.parametrize("dtype", [np.uint32, np.int32])
def test_the_high_word_of_a_product(dtype):
    limits = np.iinfo(dtype)
    x, y = np.random.default_rng(0).integers(limits.min, limits.max, (2, 100), dtype)
    x[0] = y[0] = limits.max
    assert jax.jit(high_word)(x, y).tolist() == [int(a) * int(b) >> 32 for a, b in zip(x, y, strict=True)]
