"""Shows users' text as it is: "$" starts no formula, and any script gets a font that has it."""

import warnings
from contextlib import suppress

from matplotlib import font_manager
from matplotlib.axes import Axes
from matplotlib.text import Text

from scale_tsne._errors import warn

_NO_FONT = "No installed font has all letters of these names. Install one, such as Noto Sans CJK."


def set_fonts(*parts: Axes) -> None:
    """Call before the texts are measured. If no font has a letter, the picture itself says so."""
    texts = [text for part in parts for text in part.findobj(Text)]
    texts = [text for text in texts if "mathdefault" not in text.get_text()]  # matplotlib's numbers
    written = "".join(text.get_text() for text in texts)
    letters = {ord(letter) for letter in written if letter.isprintable()}

    usual_font = font_manager.get_font(font_manager.findfont(texts[0].get_fontproperties()))
    families, lacking = _fonts_with(letters - usual_font.get_charmap().keys())
    for text in texts:
        text.set(fontfamily=[*text.get_fontfamily(), *families], parse_math=False)
    if lacking:
        _report_lacking(lacking, parts[0])


def _fonts_with(letters: set[int]) -> tuple[list[str], set[int]]:
    """The installed families that have some of the letters, and the letters that none has."""
    if not letters:
        return [], letters
    families = []
    for path in _installed_fonts():
        with suppress(OSError, RuntimeError):  # no font that matplotlib can use
            font = font_manager.get_font(path)
            if found := letters & font.get_charmap().keys():
                font_manager.fontManager.addfont(path)
                families.append(font.family_name)
                letters = letters - found
        if not letters:
            break
    return families, letters


def _installed_fonts() -> list[str]:
    """Their paths, the plainest first. matplotlib's own list misses those newer than it."""
    # macOS's LastResort has only boxes.
    paths = [path for path in font_manager.findSystemFonts() if "LastResort" not in path]
    return sorted(paths, key=lambda path: ("Sans" not in path, "Regular" not in path, path))


def _report_lacking(letters: set[int], panel: Axes) -> None:
    """Once for the whole figure."""
    # matplotlib would warn of each letter whenever it is drawn, which a notebook does after this
    # call has ended.
    for letter in letters:
        warnings.filterwarnings("ignore", f"Glyph {letter} ", UserWarning)
    notes = [text.get_text() for other in panel.figure.axes for text in other.texts]
    if _NO_FONT in notes:
        return
    warn(_NO_FONT)
    panel.annotate(
        _NO_FONT,
        xy=(0.5, 0),
        xycoords=panel.xaxis.label,
        xytext=(0, -9),
        textcoords="offset points",
        ha="center",
        size=6,
        color="red",
    )
