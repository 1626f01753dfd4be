"""The sRGB transfer function, for arrays and tensors alike."""

from typing import Any, TypeVar

Values = TypeVar("Values", bound=Any)


def to_linear(srgb: Values) -> Values:
    """Converts sRGB values to linear light."""
    curve = ((srgb.clip(0.04045) + 0.055) / 1.055) ** 2.4
    linear: Values = (srgb <= 0.04045) * srgb / 12.92 + (srgb > 0.04045) * curve
    return linear


def to_srgb(linear: Values) -> Values:
    """Converts linear light to sRGB values."""
    curve = 1.055 * linear.clip(0.0031308) ** (1 / 2.4) - 0.055
    srgb: Values = (linear <= 0.0031308) * linear * 12.92 + (linear > 0.0031308) * curve
    return srgb
