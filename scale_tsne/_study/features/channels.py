"""The channels of a mass cytometer that serve the measurement, and tell nothing of a cell's type."""

import re
from collections import Counter
from collections.abc import Sequence

_MASS = r"(?:[789]\d|1\d\d|20\d)"
_IDLE = "ArAr|Ar|Kr|Sr|Ru|Rh|Pd|Sn|I|Xe|Cs|Ba|Ce(?=140)|Os|Ir|Pt|Hg|Pb|BCKG"  # seldom bound to an antibody
_METAL = f"(?:{_IDLE}|Y|In|Te|La|Ce|Pr|Nd|Sm|Eu|Gd|Tb|Dy|Ho|Er|Tm|Yb|Lu|Ta|Au|Bi)"
# Nd145Di, (Nd145)Dd, 145Nd, or R's X145Nd. Cadmium needs more than its mass, since CD110 is a marker.
_TAG = re.compile(
    rf"(?<![a-z\d])(?:X?{_MASS}(?:{_METAL}|Cd)|{_METAL}{_MASS}|Cd{_MASS}(?=\W?D[id]))(?:\W?D[id])?(?![a-z\d])", re.I
)
_PURPOSE = re.compile(
    r"(dna|intercalator|iridium|rhodium|cellid|nucleicacid|nuclei|cells|cisplatin|cispt|viability|viable|live|dead|ld"
    r"|beads?|eq|norm|dist|bc|mcb|palladium|bckg|bkg|background|blank|empty|unused|environ(ment)?|xenon)(ir|pt|\d)*"
)
_BARCODE = re.compile(r"barcod|(?<![a-z])bc[-_. ]?\d", re.I)


def marker_of(name: str) -> str:
    """A channel's name without its metal, case and punctuation: 145Nd_CD4 is "cd4", and Nd145Di is ""."""
    return re.sub(r"[\W_]", "", _TAG.sub("", name)).casefold()


def is_mass_cytometry(names: Sequence[str]) -> bool:
    """Among genes, DNA2 and Bc1 are no channels."""
    if len(names) > 200:
        return False
    telling = {"dna1", "cisplatin", "eventlength", "celllength"}
    return sum(bool(_TAG.search(name)) for name in names) > 1 or not telling.isdisjoint(map(marker_of, names))


def technical_channels(detectors: Sequence[str], markers: Sequence[str]) -> list[bool]:
    """Which of a panel's channels hold DNA, viability, beads, barcodes or nothing. None, unless it is of masses.

    Where each channel has only one name, pass the names twice.
    """
    if not is_mass_cytometry([*{*detectors, *markers}]):
        return [False] * len(detectors)
    labels = [marker_of(marker) or marker_of(detector) for detector, marker in zip(detectors, markers, strict=True)]
    uses = Counter(labels)  # one antibody on many metals is a barcode
    stated = [
        bool(label and (not _PURPOSE.sub("", label) or _BARCODE.search(marker) or uses[label] > 2))
        for label, marker in zip(labels, markers, strict=True)
    ]
    tagged = [bool(_TAG.search(f"{detector} {marker}")) for detector, marker in zip(detectors, markers, strict=True)]
    # Where the antibodies are named, a bare metal was left empty.
    named = sum(bool(label and tag and not said) for label, tag, said in zip(labels, tagged, stated, strict=True)) > 1
    idle = [named or re.search(rf"(?<![a-z])({_IDLE})(?![a-z])|140Ce", name, re.I) is not None for name in detectors]
    return [said if label else empty for label, said, empty in zip(labels, stated, idle, strict=True)]
