"""Faults in flow files and errors of weak models, implemented without flowkit. benchmarks/faults.py uses them too."""

import cv2
import numpy as np


def make_pixel_grid(flow):
    return np.dstack(np.meshgrid(np.arange(flow.shape[1]), np.arange(flow.shape[0])))


def to_sample_grid(flow, corners):
    size = np.array(flow.shape[1::-1])
    targets = flow + make_pixel_grid(flow)
    return 2 * targets / (size - 1) - 1 if corners else (2 * targets + 1) / size - 1


# Each fault with the option that corrects it. The groups are in the order in which they can be applied to one file.
SIGN_PERMUTATIONS = {
    "swapped": (lambda flow: flow[..., ::-1], "--repair swap"),
    "u negated": (lambda flow: flow * [-1, 1], "--repair negate-u"),
    "v negated": (lambda flow: flow * [1, -1], "--y-axis up"),
    "negated": (lambda flow: -flow, "--repair negate-u,negate-v"),
}
SCALES = {
    "×20": (lambda flow: flow * 20, "--scale 0.05"),
    "÷20": (lambda flow: flow / 20, "--scale 20"),
    "×2": (lambda flow: flow * 2, "--scale 0.5"),
    "normalised": (lambda flow: flow / flow.shape[1::-1], "--units normalised"),
}
POSITIONS = {
    "positions": (lambda flow: flow + make_pixel_grid(flow), "--repair positions"),
    "grid": (lambda flow: to_sample_grid(flow, False), "--repair sample-grid"),
    "grid with corners": (lambda flow: to_sample_grid(flow, True), "--repair sample-grid-corners"),
}
GEOMETRIES = {
    "upside down": (lambda flow: flow[::-1], "--repair flip-rows"),
    "transposed": (lambda flow: flow.swapaxes(0, 1), "--repair transpose"),
}
STORAGE = {"planar": (lambda flow: flow.transpose(2, 0, 1).reshape(flow.shape), "--repair planar")}
FAULTS = SIGN_PERMUTATIONS | SCALES | POSITIONS | GEOMETRIES | STORAGE


def limit_speed(flow, max_speed):
    return flow * np.minimum(max_speed / np.maximum(np.linalg.norm(flow, axis=-1, keepdims=True), 1e-9), 1)


def add_bias(flow, size, angle):
    return flow + size * np.array([np.cos(angle), np.sin(angle)])


def lose_fast_motion(flow, rng):
    """Return unrelated smooth flow if the mean speed is over 45 px."""
    if np.linalg.norm(flow, axis=-1).mean() <= 45:
        return flow
    return 0.15 * flow + cv2.resize(rng.normal(0, 10, (3, 3, 2)), flow.shape[1::-1], interpolation=cv2.INTER_CUBIC)


# Errors of a model, which are no fault of its files. Each takes a pair's flow, the previous pair's, and a generator
# that is in the same state for every pair.
WEAK_MODELS = {
    "biased by 0.3 px": lambda flow, previous, rng: add_bias(flow, 0.3, rng.uniform(0, 2 * np.pi)),
    "biased by 1 px": lambda flow, previous, rng: add_bias(flow, 1, rng.uniform(0, 2 * np.pi)),
    "limited to 8 px": lambda flow, previous, rng: limit_speed(flow, 8),
    "clipped at 8 px": lambda flow, previous, rng: flow.clip(-8, 8),
    "saturating": lambda flow, previous, rng: 20 * np.tanh(flow / 20),
    "blurred": lambda flow, previous, rng: cv2.GaussianBlur(flow, (0, 0), rng.uniform(4, 12)),
    "short": lambda flow, previous, rng: rng.uniform(0.6, 0.9) * flow,
    "smooth and short": lambda flow, previous, rng: rng.uniform(0.6, 0.9) * cv2.GaussianBlur(flow, (0, 0), 6),
    "rounded": lambda flow, previous, rng: np.rint(flow),
    "lagging": lambda flow, previous, rng: flow + rng.uniform(0.3, 0.7) * (previous - flow),
    "lost on the hardest scene": lambda flow, previous, rng: lose_fast_motion(flow, rng),
}
