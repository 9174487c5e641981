"""The records that tell what a matrix of features holds."""

from scale_tsne._study.fingerprints import Array, Fingerprint
from scale_tsne._study.records.fields import step_of
from scale_tsne._study.records.model import RECIPE_KEY, Params, Record
from scale_tsne._study.records.reading import read_record
from scale_tsne._study.study import Study

from .values import Kind, Values

VALUES_KEY = "tsne_values"  # in uns


class KindRecord(Record):
    """The matrix in `made_from` was taken for this kind."""

    kind: Kind = "counts"
    values: Values = Values(kind="unsure")
    """What it showed by itself."""
    n_vars: int | None = None

    def holds_for(self, now: Values, totals: Fingerprint, n_vars: int) -> bool:
        """True for a choice of its cells or genes, and not once it was transformed."""
        if self.made_from is not None and self.made_from.fingerprint.covers(totals):
            return True
        return n_vars < (self.n_vars or 0) and now.kind == self.values.kind


class ValuesRecord(KindRecord):
    """The word of the user or of a reader."""

    step: str = "values"


class NormalisationParams(Params):
    target_sum: float


class Normalisation(KindRecord):
    """The part of the PCs' recipe that holds wherever the study's counts are normalised."""

    params: NormalisationParams
    all_genes: Array | None = None
    """The names of the genes that the totals were over."""
    shares: Array | None = None
    """Each one's mean share of a cell's counts."""


def stored_normalisation(study: Study) -> Normalisation | None:
    is_ours = step_of(study.uns.get(RECIPE_KEY))
    return read_record(study, RECIPE_KEY, Normalisation) if is_ours else None


def stored_word(study: Study) -> ValuesRecord | None:
    is_ours = step_of(study.uns.get(VALUES_KEY))
    return read_record(study, VALUES_KEY, ValuesRecord) if is_ours else None
