"""Which matrix a sample is summarised by: the sums of its counts, or its markers' medians."""

from scale_tsne._errors import InputError
from scale_tsne._study.anndata.objects import refuse_modalities
from scale_tsne._study.anndata.parts import matrix_x
from scale_tsne._study.study import Study

from .matrix import FeatureMatrix, feature_matrix
from .places import counts_beside_x, usual_place
from .values import LOG_BASES, NARROW

_LARGEST_PANEL = 500  # of markers or antibodies; more features are genes, whose medians are zero


def matrix_to_summarise(study: Study, layer: str | None) -> FeatureMatrix:
    """It holds counts, or else values of which medians can be taken."""
    refuse_modalities(study.adata)
    if layer or study.defaults.features:
        features = feature_matrix(study, layer or study.defaults.features)
    else:
        features = _counts_or_else_the_usual(study)
    features.refuse_if_unclear()
    kind = features.expected_kind
    if kind in ("counts", "intensities"):
        return features
    if kind == "normalised" or kind in LOG_BASES or len(features.var) > _LARGEST_PANEL:
        raise InputError(
            f"{features.holds}, and samples are compared by their raw counts. Name those with "
            "`layer`, or pass `values='intensities'` to go by the medians."
        )
    return features


def _counts_or_else_the_usual(study: Study) -> FeatureMatrix:
    place = usual_place(study)
    has_x = matrix_x(study.adata) is not None
    if place == "X" and not has_x:
        return counts_beside_x(study) or feature_matrix(study, place)
    usual = feature_matrix(study, place)
    # A cytometer's file may keep its untransformed values as "counts".
    is_a_panel = usual.expected_kind == "other" and len(usual.var) <= NARROW
    if is_a_panel or usual.expected_kind in ("counts", "intensities"):
        return usual
    if has_x and (x := feature_matrix(study, "X")).expected_kind == "counts":
        return x
    beside = counts_beside_x(study)
    return beside if beside and beside.expected_kind == "counts" else usual
