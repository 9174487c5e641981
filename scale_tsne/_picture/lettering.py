"""Shows users' text as it is: "$" starts no formula, and letters such as Japanese ones get a font that has them."""

from contextlib import suppress

from matplotlib import font_manager
from matplotlib.axes import Axes
from matplotlib.text import Text

from .._errors import warn


def set_fonts(*parts: Axes) -> None:
    """Call before the texts are measured. If no font has a letter, the picture itself says so."""
    texts = [text for part in parts for text in part.findobj(Text) if "mathdefault" not in text.get_text()]
    fonts: list[str] = []
    lacking = {ord(each) for text in texts for each in text.get_text() if each.isprintable()}
    lacking -= font_manager.get_font(font_manager.findfont(texts[0].get_fontproperties())).get_charmap().keys()
    # matplotlib's own list misses fonts installed since it was made. macOS's LastResort has only boxes.
    paths = [path for path in font_manager.findSystemFonts() if "LastResort" not in path] if lacking else []
    for path in sorted(paths, key=lambda path: ("Sans" not in path, "Regular" not in path, path)):
        with suppress(OSError, RuntimeError):  # no font that matplotlib can use
            if lacking and (found := lacking & (font := font_manager.get_font(path)).get_charmap().keys()):
                font_manager.fontManager.addfont(path)
                fonts, lacking = [*fonts, font.family_name], lacking - found
    for text in texts:
        text.set(fontfamily=[*text.get_fontfamily(), *fonts], parse_math=False)
    if lacking:
        warn(note := "No installed font has all letters of these names. Install one, such as Noto Sans CJK.")
        parts[0].annotate(note, (0.5, 0), (0, -9), parts[0].xaxis.label, "offset points", ha="center", size=6, c="red")
