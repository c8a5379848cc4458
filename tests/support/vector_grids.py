"""A linear flow field sampled on a 3×4 grid of PIV windows, with one invalid vector."""

import io

import numpy as np

from support.files import get_epe_and_pair_count

HEIGHT = 64
WIDTH = 80
ROW, COLUMN = np.meshgrid([15.5, 31.5, 47.5], [15.5, 31.5, 47.5, 63.5], indexing="ij")
PIXEL_SIZE = 1e-4
TIME_STEP = 2e-3
VELOCITY_SCALE = PIXEL_SIZE / TIME_STEP
SCALE_FLAGS = "--pixel-size 0.1mm --time-step 2ms"
INVALID = (ROW == 15.5) & (COLUMN == 31.5)
X = COLUMN + 0.5
Y_DOWN = ROW + 0.5
Y_UP = HEIGHT - Y_DOWN


def compute_linear_flow(row, column):
    return 1 + 0.05 * column + 0.02 * row, -2 + 0.03 * column - 0.04 * row


def create_linear_flow(size=(HEIGHT, WIDTH)):
    return np.dstack(compute_linear_flow(*np.indices(size)))


def get_epe(result):
    return get_epe_and_pair_count(result)[0]


U, V = compute_linear_flow(ROW, COLUMN)
ZEROS = np.zeros_like(U)
U_WITH_OUTLIER = np.where(INVALID, U + 99, U)
U_WITH_NAN = np.where(INVALID, np.nan, U)


def format_rows(*columns, delimiter=" ", order="C"):
    table = np.column_stack([column.ravel(order) for column in columns])
    text = io.StringIO()
    np.savetxt(text, table, fmt="%.9g", delimiter=delimiter)
    return text.getvalue()
