"""A cytometer's channels that serve the measurement, and tell nothing of a cell's type."""

import re
from collections import Counter
from collections.abc import Sequence

MARKERS_IN_OBS = "markers_in_obs"  # in uns: the columns of obs that are markers, as those of X

_MASS = r"(?:[789]\d|1\d\d|20\d)"
# The elements that are seldom bound to an antibody.
_IDLE = "ArAr|Ar|Kr|Sr|Ru|Rh|Pd|Sn|I|Xe|Cs|Ba|Ce(?=140)|Os|Ir|Pt|Hg|Pb|BCKG"
_IDLE_DETECTOR = re.compile(rf"(?<![a-z])({_IDLE})(?![a-z])|140Ce", re.I)
_METAL = f"(?:{_IDLE}|Y|In|Te|La|Ce|Pr|Nd|Sm|Eu|Gd|Tb|Dy|Ho|Er|Tm|Yb|Lu|Ta|Au|Bi)"
_TAG = re.compile(
    r"(?<![a-z\d])(?:"
    rf"X?{_MASS}(?:{_METAL}|Cd)"  # 145Nd, or R's X145Nd
    rf"|{_METAL}{_MASS}"  # Nd145
    rf"|Cd{_MASS}(?=\W?D[id])"  # cadmium needs more than its mass, since CD110 is a marker
    r")(?:\W?D[id])?"  # as in Nd145Di or (Nd145)Dd
    r"(?![a-z\d])",
    re.I,
)
_PURPOSE = re.compile(
    r"(dna|intercalator|iridium|rhodium|cellid|nucleicacid|nuclei|cells"
    r"|cisplatin|cispt|viability|viable|live|dead|ld"
    r"|beads?|eq|norm|dist"
    r"|bc|mcb|palladium"
    r"|bckg|bkg|background|blank|empty|unused|environ(ment)?|xenon"
    r")(ir|pt|\d)*"
)
# BC96 is a clone against CD25.
_BARCODE = re.compile(r"bar[-_. ]?cod|(?<![a-z])(bc|fcb)[-_. ]?(?!96)\d|(?<![a-z])(bc|fcb)$", re.I)
_ON_EVERY_CELL = {"cd45", "cd298", "b2m"}  # so antibodies to them serve as barcodes

# The patterns of flow are for names in small letters, with spaces for punctuation.
_VIABILITY = re.compile(
    r"vi[ao]b(ility|le)?|live|dead|zombie|ghost|vivid|aqua|via ?(dye|krome|probe)"
    r"|7 ?aad|dapi|propidium|sytox|draq ?7|to ?pro ?3|helix"
    r"|\b(l ?d|fv[ds]|pi)(?=\b|\d{3})"  # but not LDH or PI16
)
# What else may stand in the name of a viability stain: a dye, a colour or a filter.
_DYE = re.compile(
    r"(fixable|fix|dye|stain|marker|cells?|and|amine|iodide|np|near|far|n?ir|uv|nm"
    r"|blue|violet|green|yellow|orange|red|lime|olive|scarlet|pacific|pac|texas"
    r"|fitc|pe|apc|percp|amcyan|cy|alexa|fluor|efluor|fl|h7)*\d*"
    r"|(af|ef?|bv|buv|bb|yg|[bgrvy])[3-8]\d\d|[a-h]"
)
_ONLY_IN_MASS_CYTOMETRY = {"dna1", "cisplatin", "eventlength", "celllength"}
_LARGEST_PANEL = 200  # names
_MOST_TAGS = 2  # metals or dyes for one antibody; on more it is a barcode


def marker_of(name: str) -> str:
    """A channel's name without its metal, case and punctuation.

    145Nd_CD4 is "cd4", and Nd145Di is "".
    """
    return re.sub(r"[\W_]", "", _TAG.sub("", name)).casefold()


def has_metal(name: str) -> bool:
    return _TAG.search(name) is not None


def is_mass_cytometry(names: Sequence[str]) -> bool:
    if len(names) > _LARGEST_PANEL:  # among genes, DNA2 and Bc1 are no channels
        return False
    tagged = list(filter(has_metal, names))
    if len(tagged) > 1:
        return True
    return any(marker_of(name) in _ONLY_IN_MASS_CYTOMETRY for name in names)


def viability_and_barcodes(names: Sequence[str]) -> list[bool]:
    """Which of a flow panel's stains tell dead cells or samples apart, and nothing else.

    A dump channel that also holds a marker, as "Live/Dead + CD14" does, is none of them.
    """
    if len(names) > _LARGEST_PANEL:
        return [False] * len(names)
    labels = [marker_of(name) for name in names]
    uses = Counter(labels)
    found = []
    for name, label in zip(names, labels, strict=True):
        on_many_dyes = label in _ON_EVERY_CELL and uses[label] > _MOST_TAGS
        found.append(on_many_dyes or bool(_BARCODE.search(name)) or _names_only_viability(name))
    return found


def _names_only_viability(name: str) -> bool:
    spaced = re.sub(r"[\W_]+", " ", name).lower()
    remainder, n_found = _VIABILITY.subn(" ", spaced)
    return n_found > 0 and all(map(_DYE.fullmatch, remainder.split()))


def technical_channels(detectors: Sequence[str], markers: Sequence[str]) -> list[bool]:
    """Which of a panel's channels hold DNA, viability, beads, barcodes or nothing.

    None do, unless the panel is of masses. Where each channel has only one name, pass the names
    twice.
    """
    if not is_mass_cytometry(list({*detectors, *markers})):
        return [False] * len(detectors)
    channels = list(zip(detectors, markers, strict=True))
    labels = [marker_of(marker) or marker_of(detector) for detector, marker in channels]
    uses = Counter(labels)

    technical = []
    named_antibodies = 0
    for (detector, marker), label in zip(channels, labels, strict=True):
        if not label:
            technical.append(_IDLE_DETECTOR.search(detector) is not None)
            continue
        names_only_a_purpose = not _PURPOSE.sub("", label)
        is_barcode = _BARCODE.search(marker) is not None or uses[label] > _MOST_TAGS
        is_technical = names_only_a_purpose or is_barcode
        technical.append(is_technical)
        if not is_technical and _TAG.search(f"{detector} {marker}"):
            named_antibodies += 1
    if named_antibodies > 1:  # where the antibodies are named, a bare metal was left empty
        return [found or not label for found, label in zip(technical, labels, strict=True)]
    return technical
