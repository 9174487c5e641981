"""A mass cytometer's channels that serve the measurement, and tell nothing of a cell's type."""

import re
from collections import Counter
from collections.abc import Sequence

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
_BARCODE = re.compile(r"barcod|(?<![a-z])bc[-_. ]?\d", re.I)
_ONLY_IN_MASS_CYTOMETRY = {"dna1", "cisplatin", "eventlength", "celllength"}
_LARGEST_PANEL = 200  # names
_MOST_METALS = 2  # for one antibody; on more it is a barcode


def marker_of(name: str) -> str:
    """A channel's name without its metal, case and punctuation.

    145Nd_CD4 is "cd4", and Nd145Di is "".
    """
    return re.sub(r"[\W_]", "", _TAG.sub("", name)).casefold()


def is_mass_cytometry(names: Sequence[str]) -> bool:
    if len(names) > _LARGEST_PANEL:  # among genes, DNA2 and Bc1 are no channels
        return False
    tagged = [name for name in names if _TAG.search(name)]
    if len(tagged) > 1:
        return True
    return any(marker_of(name) in _ONLY_IN_MASS_CYTOMETRY for name in names)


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
        is_barcode = _BARCODE.search(marker) is not None or uses[label] > _MOST_METALS
        is_technical = names_only_a_purpose or is_barcode
        technical.append(is_technical)
        if not is_technical and _TAG.search(f"{detector} {marker}"):
            named_antibodies += 1
    if named_antibodies > 1:  # where the antibodies are named, a bare metal was left empty
        return [found or not label for found, label in zip(technical, labels, strict=True)]
    return technical
