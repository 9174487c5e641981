import matplotlib.pyplot as plt
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from scale_tsne._display.pictures.abundance import draw_abundance
from scale_tsne._study.conditions.abundance import Abundance

from ._tsne import Save, file_to_save, finish


def abundance(
    found: Abundance, *, show: bool | None = None, save: Save = None, return_fig: bool = False
) -> Axes | list[Axes] | Figure | None:
    """Draw what `tl.abundance` found: in a panel for each group, a dot for each sample's share.

    A line joins a donor's samples. The other arguments are those of `pl.tsne`.

    Examples:
        >>> found = scale_tsne.tl.abundance(adata, "condition", "cell_type", paired="donor")
        >>> scale_tsne.pl.abundance(found, save="shares.pdf")
    """
    if not isinstance(found, Abundance):
        raise TypeError(f"Pass what tl.abundance returns, not {type(found).__name__}.")
    target = file_to_save(save, "abundance")
    return finish(draw_abundance(plt.figure(), found), True, target, show, return_fig)
