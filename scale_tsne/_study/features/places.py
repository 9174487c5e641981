"""Which of an object's matrices holds its counts, and which shows its genes' expression."""

import re
from contextlib import suppress

import numpy as np

from scale_tsne._errors import InputError
from scale_tsne._options.values import kind_from
from scale_tsne._study.anndata.parts import matrix_x
from scale_tsne._study.records.fields import in_memory
from scale_tsne._study.study import Changes, Defaults, Study

from .channels import MARKERS_IN_OBS
from .matrix import FeatureMatrix, feature_matrix, key_of, other_places
from .records import stored_normalisation
from .values import LIKELY_COUNTS, POSSIBLE_COUNTS

# Each is only a part of the counts, or what scVelo makes of those.
_OF_VELOCITY = re.compile(
    r".*(spliced|ambiguous|spanning|nascent|mature|intron|exon|velocity).*|Ms|Mu|fit_.*", re.I
)


def with_word(study: Study, values: object, layer: str | None = None) -> Study:
    """The study, once the user has said what X or this layer holds."""
    kind = kind_from(values)
    if kind is None:
        return study
    return study.after(Changes(defaults=Defaults(features=key_of(study, layer), kind=kind)))


def with_word_on_expression(
    study: Study, values: object, layer: str | None, use_raw: bool | None
) -> Study:
    """As `with_word`, for the matrix that markers and colours take."""
    if values is None:
        return study
    return with_word(study, values, named_place(study, layer, use_raw) or usual_place(study))


def raw_counts(study: Study, layer: str | None, owner: str = "") -> FeatureMatrix:
    """The matrix to normalise: the one named, or else X, or where X has no counts, another."""
    is_ours_to_find = layer is None and study.defaults.features != "X"
    if is_ours_to_find and matrix_x(study.adata) is None:
        return counts_beside_x(study, owner) or feature_matrix(study, None, owner)
    named = feature_matrix(study, layer, owner)
    named.refuse_peaks()
    is_possible = named.expected_kind in POSSIBLE_COUNTS
    if is_possible and (named.expected_kind != "normalised" or not is_ours_to_find):
        return named
    other = counts_beside_x(study, owner) if is_ours_to_find else None
    if other is not None and (other.expected_kind == "counts" or not is_possible):
        return other
    if is_possible:
        return named
    raise InputError(f"{named.holds}, and raw counts are needed. {_remedy(study, named)}")


def _remedy(study: Study, named: FeatureMatrix) -> str:
    if others := _holders_of_counts(study):
        return f"Pass `layer={others[0].key!r}`, which holds them."
    if named.kind in ("other", "mixed"):
        return "Name them with `layer`, or pass `values='counts'` if these are counts."
    return "Name them with `layer`."


def counts_beside_x(study: Study, owner: str = "") -> FeatureMatrix | None:
    """Of several, the one with most genes, and then the one that is called so."""
    found = _holders_of_counts(study, owner)
    most_genes = max((len(each.var) for each in found), default=0)
    found = [each for each in found if len(each.var) == most_genes]
    found = [each for each in found if each.key.lower() == "counts"] or found
    if len(found) > 1:
        found = [each for each in found if each.kind in LIKELY_COUNTS]
    if len({each.seen.totals.checksum for each in found if each.is_seen}) > 1:
        names = " and ".join(each.name for each in found)
        raise InputError(
            f"{names} hold different counts. Choose one, as with `layer={found[0].key!r}`."
        )
    return found[0] if found else None


def _holders_of_counts(study: Study, owner: str = "") -> list[FeatureMatrix]:
    """The layers and .raw with plain counts; failing those, with corrected or normalised ones."""
    matrices = []
    for place in other_places(study):
        if not _OF_VELOCITY.fullmatch(place):
            with suppress(InputError):  # it holds no numbers
                matrices.append(feature_matrix(study, place, owner))
    plain = [each for each in matrices if each.expected_kind == "counts"]
    return plain or [each for each in matrices if each.expected_kind in LIKELY_COUNTS]


def named_place(study: Study, layer: str | None, use_raw: bool | None) -> str | None:
    """The matrix that scanpy's two arguments name, if they do."""
    if use_raw:
        if layer or "raw" not in other_places(study):
            raise InputError(
                "`use_raw=True` needs an object with .raw, and no `layer`. Leave it out."
            )
        return "raw"
    return key_of(study, layer) if layer or use_raw is False else None


def usual_place(study: Study) -> str:
    """Where our PCs came from, and otherwise scanpy's choice: .raw, or else X."""
    if study.defaults.features:
        return study.defaults.features
    places = other_places(study)
    recipe = stored_normalisation(study)
    if recipe and recipe.params.layer and key_of(study, recipe.params.layer) in places:
        return key_of(study, recipe.params.layer)
    if "raw" not in places:
        return "X"
    if recipe and recipe.n_vars == study.adata.n_vars and matrix_x(study.adata) is not None:
        return "X" if feature_matrix(study, "X").expected_kind == "counts" else "raw"
    return "raw"


def place_of_expression(study: Study) -> str:
    """The usual place, unless that is empty or scaled, and counts lie beside it."""
    place = usual_place(study)
    if study.defaults.features or not other_places(study):
        return place
    is_empty = place == "X" and matrix_x(study.adata) is None
    if is_empty or feature_matrix(study, place).expected_kind in ("scaled", "mixed"):
        with suppress(InputError):
            return raw_counts(study, None).key
    return place


def markers_in_obs(study: Study) -> list[str]:
    """A cytometer's markers that were left out of X when it was read, and that obs still has."""
    titles = np.ravel(in_memory(study.uns.get(MARKERS_IN_OBS, [])))
    return [str(title) for title in titles if study.has(f"obs/{title}")]
