"""The design of a study: its samples, each with its condition, its donor and its covariates."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from scale_tsne._errors import InputError, say, warn
from scale_tsne._methods.conditions.contrast import Contrast
from scale_tsne._options.conditions import DesignOptions
from scale_tsne._study.features.gene_names import numbered
from scale_tsne._study.records.model import CORRECTION_KEY
from scale_tsne._study.records.reading import our_record
from scale_tsne._study.sheet_columns import is_constant_within
from scale_tsne._study.study import Study

from .pools import Pools, labels_in, pools_of, values_of_pools
from .replicates import check_replicates, named_replicates, reference_among

FEWEST_REPLICATES = 2


class Untestable(InputError):
    """These samples cannot tell whether a condition differs from the reference."""

    def __init__(self, cause: str, remedy: str) -> None:
        super().__init__(f"{cause}. {remedy}.")
        self.cause = cause


@dataclass(frozen=True)
class Design:
    options: DesignOptions
    of_cells: np.ndarray
    """Each cell's row in `samples`, or -1."""
    samples: pd.DataFrame
    """`sample`, `condition` and `n_cells`, and `pair` if they are paired."""
    covariates: pd.DataFrame
    """A row for each sample. A column holds numbers or categories."""
    paired: str | None
    reference: str
    conditions: list[str]
    """Those that are compared with the reference."""

    @property
    def with_covariates(self) -> pd.DataFrame:
        return self.samples.join(self.covariates, rsuffix="_covariate")

    def contrast(self, condition: str, n_cells: np.ndarray | None = None) -> Contrast:
        """Of the samples that have enough cells: in all, or by these numbers."""
        samples = self.samples if n_cells is None else self.samples.assign(n_cells=n_cells)
        is_compared = samples["condition"].isin([self.reference, condition])
        samples = samples[is_compared & (samples["n_cells"] >= self.options.min_cells)]
        self._refuse_without_replicates(samples, condition)
        pairs = None
        if self.paired:
            samples = self._in_whole_pairs(samples, condition)
            pairs = samples["pair"].factorize()[0]

        rows = samples.index.to_numpy()
        is_treated = (samples["condition"] == condition).to_numpy()
        contrast = Contrast(rows, is_treated, pairs, np.empty((len(rows), 0)))
        for name, column in self.covariates.iloc[rows].items():
            contrast = contrast.adjusted_for(_as_numbers(column))
            if contrast.is_confounded:
                raise Untestable(
                    f"The design is confounded: {name} cannot be told from {self.options.by}",
                    "Leave it out of `covariates` only if it is known to have no effect",
                )
        if contrast.degrees_of_freedom < 1:
            raise Untestable(
                f"{len(rows)} samples are too few to adjust for so much", "Name fewer `covariates`"
            )
        return contrast

    def _refuse_without_replicates(self, samples: pd.DataFrame, condition: str) -> None:
        for name in (condition, self.reference):
            n_samples = np.count_nonzero(samples["condition"] == name)
            if n_samples < FEWEST_REPLICATES:
                amount = "only one sample" if n_samples else "no sample"
                raise Untestable(
                    f"{name!r} has {amount} of {self.options.min_cells} cells or more",
                    "A test needs replicates, and cells are none. If a sample holds several "
                    "donors, name those with `sample`",
                )

    def _in_whole_pairs(self, samples: pd.DataFrame, condition: str) -> pd.DataFrame:
        """A donor with one of the conditions says nothing of their difference."""
        n_conditions = samples.groupby("pair", observed=True)["condition"].transform("nunique")
        samples = samples[n_conditions == 2]
        n_pairs = samples["pair"].nunique()
        both = f"{self.paired} has enough cells of both {condition!r} and {self.reference!r}"
        if not n_pairs:
            raise Untestable(
                f"The design is confounded: no {both}",
                f"Leave `paired` out, and pass `sample={self.paired!r}`",
            )
        if n_pairs < FEWEST_REPLICATES:
            raise Untestable(f"Only one {both}", "A paired test needs two replicates or more")
        return samples


def design_of(study: Study, options: DesignOptions) -> Design:
    """It refuses one in which no condition can be tested."""
    _refuse_two_roles(options)
    conditions = labels_in(study, options.by)
    reference = reference_among(list(conditions.categories), options)
    check_replicates(study, options)
    replicates = named_replicates(options)
    labels = {"sample": labels_in(study, replicates), "condition": conditions}
    if options.paired:
        labels["pair"] = labels_in(study, options.paired)
    pools = pools_of(labels)
    if not len(pools.sizes):
        raise InputError(f"No cell has both a {options.by} and a {replicates}. Name other columns.")
    if n_left_out := study.n_obs - int(pools.sizes.sum()):
        say(f"Left out {n_left_out:,} cells that have no {options.by} or no {replicates}")

    samples = pools.labels.assign(n_cells=pools.sizes)
    paired = options.paired
    are_large = samples["n_cells"] >= options.min_cells
    if not paired and samples.loc[are_large, "sample"].duplicated().any():
        say(f"Some of obs[{replicates!r}] have several conditions, so the tests are paired")
        paired = replicates
        samples["pair"] = samples["sample"]
    samples["sample"] = _names_of(pools, study, options)

    covariates = {name: _covariate(study, name, pools) for name in options.covariates}
    design = Design(
        options,
        pools.of_cells,
        samples,
        pd.DataFrame(covariates, samples.index),
        paired,
        reference,
        [name for name in conditions.categories if name != reference],
    )
    design = replace(design, conditions=_testable_conditions(design))
    _warn_of_confounded_batches(study, design)
    return design


def _names_of(replicates: Pools, study: Study, options: DesignOptions) -> pd.Index:
    """A donor's cells of one condition go by the name of their sample, if they are just one."""
    names = replicates.labels["sample"].astype(str)
    if options.paired and not options.sample and study.has("obs/sample"):
        of_cells = study.column("obs", "sample")
        if not _is_one_in_each(of_cells, replicates):
            say(
                f"The samples of one {options.paired} and {options.by} are added up, as one "
                "replicate; `sample='sample'` keeps them apart"
            )
        elif (own := values_of_pools(of_cells, replicates)).is_unique:
            return pd.Index(own.astype(str))
    if not names.is_unique:
        names += "_" + replicates.labels["condition"].astype(str)
    return numbered(names)


def _is_one_in_each(column: pd.Series, pools: Pools) -> bool:
    is_in_a_pool = pools.of_cells >= 0
    n_values = column[is_in_a_pool].groupby(pools.of_cells[is_in_a_pool]).nunique(dropna=False)
    return bool(n_values.max() == 1)


def _refuse_two_roles(options: DesignOptions) -> None:
    for role in ("within", "paired", "sample"):
        if getattr(options, role) == options.by:
            raise InputError(
                f"`by` and `{role}` both name {options.by!r}, so no condition has replicates. "
                "Give `by` the column of the conditions, such as treated and control."
            )


def _testable_conditions(design: Design) -> list[str]:
    failures = dict(_failures(design))
    testable = [name for name in design.conditions if name not in failures]
    if not testable:
        raise InputError(str(next(iter(failures.values()))))
    for name, failure in failures.items():
        warn(f"{name!r} is not tested. {failure.cause}.")
    return testable


def _failures(design: Design) -> Iterator[tuple[str, Untestable]]:
    for name in design.conditions:
        try:
            design.contrast(name)
        except Untestable as failure:
            yield name, failure


def _covariate(study: Study, name: str, samples: Pools) -> pd.Series:
    """Numbers that samples mostly share, as those of batches, are categories."""
    of_cells = study.column("obs", name)
    if not _is_one_in_each(of_cells, samples):
        raise InputError(
            f"obs[{name!r}] varies within a replicate, so it cannot be in `covariates`. "
            "Leave it out, or name finer replicates with `sample`."
        )
    values = values_of_pools(of_cells, samples).astype(object)
    if n_missing := np.count_nonzero(values.isna() | (values == "")):
        raise InputError(
            f"{n_missing} samples have no value in obs[{name!r}]. Fill it in, or leave it out of "
            "`covariates`."
        )
    numbers = pd.to_numeric(values.astype(str), errors="coerce")
    are_numbers = np.isfinite(numbers).all()
    if are_numbers and not _are_running_numbers(numbers):
        return numbers.astype(float)
    return values.astype(str).astype("category")


def _are_running_numbers(numbers: pd.Series) -> bool:
    """As 1, 2 and 3 are, when each names a batch of several samples."""
    distinct = np.unique(numbers)
    are_shared = 2 * len(distinct) <= len(numbers)
    return are_shared and distinct[0] in (0, 1) and bool(np.all(np.diff(distinct) == 1))


def _as_numbers(covariate: pd.Series) -> np.ndarray:
    if covariate.dtype == "category":
        return pd.get_dummies(covariate.cat.remove_unused_categories()).to_numpy(float)[:, 1:]
    centred = covariate.to_numpy() - covariate.mean()
    return centred[:, None] / (centred.std() or 1)


def _warn_of_confounded_batches(study: Study, design: Design) -> None:
    """No test can mend that, so the result is given with this caveat."""
    correction = our_record(study, CORRECTION_KEY)
    corrected = correction.params.correct if correction else []
    by = design.options.by
    for name in dict.fromkeys(["batch", *corrected]):
        if name == by or not study.has(f"obs/{name}"):
            continue
        batches = study.column("obs", name).factorize(use_na_sentinel=False)[0]
        holds_several_samples = 2 * (batches.max() + 1) <= len(design.samples)
        if holds_several_samples and is_constant_within(study, by, batches):
            warn(
                f"Each {name} holds only one {by}, so a difference between the conditions may be "
                f"one between the batches of obs[{name!r}]."
            )
