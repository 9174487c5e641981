"""Which matrix shows the genes' expression, and on which scale."""

from .checks import Key, OptionsModel, Positive


class ExpressionOptions(OptionsModel):
    layer: Key | None = None
    use_raw: bool | None = None
    normalize: bool | None = None
    """Whether the values are counts, to be normalised and logged. By default, if they are."""
    target_sum: Positive | None = None
