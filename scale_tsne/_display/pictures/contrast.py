"""Which colours can be seen on a white page and in a dark theme, and which can be told apart."""

import numpy as np

_LEAST_CONTRAST = 2.0  # WCAG's ratio of luminances: 1 is none, and black on white has 21
_GLARE = 0.05  # which that ratio adds to both
# The luminances of the backgrounds. Firefox has the lightest dark one.
_WHITE = 1.0
_DARK_THEME = 0.012
_LIGHTEST = (_WHITE + _GLARE) / _LEAST_CONTRAST - _GLARE
_DARKEST = (_DARK_THEME + _GLARE) * _LEAST_CONTRAST - _GLARE

_TO_LUMINANCE = np.array([0.2126, 0.7152, 0.0722])
# Ottosson's Oklab, in which distances match the differences that people see.
_TO_CONES = np.array(
    [
        [0.4122, 0.5363, 0.0514],
        [0.2119, 0.6807, 0.1074],
        [0.0883, 0.2817, 0.6300],
    ]
)
_TO_OKLAB = np.array(
    [
        [0.2105, 0.7936, -0.0041],
        [1.9780, -2.4286, 0.4506],
        [0.0259, 0.7828, -0.8087],
    ]
)


def is_visible(rgb: np.ndarray) -> np.ndarray:
    """Which rows of red, green and blue stand out from both backgrounds."""
    luminance = _luminance(rgb)
    return (luminance >= _DARKEST) & (luminance <= _LIGHTEST)


def for_dark_theme(rgb: np.ndarray) -> np.ndarray:
    """Colours that would look like holes get just enough white. The others stay as they are."""
    lifted = rgb.astype(float)
    too_dark = _luminance(lifted) < _DARKEST
    while too_dark.any():
        lifted[too_dark] += 0.01 * (255 - lifted[too_dark])
        too_dark = _luminance(lifted) < _DARKEST
    return np.ceil(lifted).astype(np.uint8)


def distinct_colors(count: int, taken: np.ndarray) -> np.ndarray:
    """Visible colours, each as far as can be from those taken and those before it.

    After 2,000 or so they repeat.
    """
    levels = np.arange(0, 256, 15, dtype=np.uint8)
    candidates = np.stack(np.meshgrid(levels, levels, levels), axis=-1).reshape(-1, 3)
    candidates = candidates[is_visible(candidates)]
    oklab = _oklab(candidates)
    gaps = np.linalg.norm(oklab[:, None] - _oklab(taken), axis=2).min(axis=1)
    chosen = []
    for _ in range(min(count, len(candidates))):
        farthest = gaps.argmax()
        chosen.append(farthest)
        gaps = np.minimum(gaps, np.linalg.norm(oklab - oklab[farthest], axis=1))
    return np.resize(candidates[chosen], (count, 3))


def _linear_rgb(rgb: np.ndarray) -> np.ndarray:
    """From sRGB's bytes to amounts of light, by the standard's formula."""
    shares = rgb / 255
    return np.where(shares <= 0.04045, shares / 12.92, ((shares + 0.055) / 1.055) ** 2.4)


def _luminance(rgb: np.ndarray) -> np.ndarray:
    return _linear_rgb(rgb) @ _TO_LUMINANCE


def _oklab(rgb: np.ndarray) -> np.ndarray:
    cones = _linear_rgb(rgb) @ _TO_CONES.T
    return np.cbrt(cones) @ _TO_OKLAB.T
