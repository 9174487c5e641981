"""Which column of obs names the independent replicates, and which condition is the reference."""

import re
from collections.abc import Sequence

from scale_tsne._errors import InputError, say, suggest
from scale_tsne._options.conditions import DesignOptions
from scale_tsne._study.sheet_columns import codes_of, is_constant_within
from scale_tsne._study.study import Study

from .pools import labels_in, pools_of

_DONOR = re.compile(r"(donor|patient|subject|individual|participant|mouse|animal)([_. ]?id)?", re.I)
_SAMPLE = re.compile(r"(sample|library)([_. ]?(id|name))?|orig\.ident", re.I)
_CONTROL = re.compile(
    r"controls?|ctrl|ctl|ref(erence)?|un(treated|stim(ulated)?|infected)|resting|baseline|pre|"
    r"before|vehicle|dmso|mock|sham|placebo|healthy|normal|wt|wild[-_ ]?type|false|no|0(\.0)?",
    re.I,
)


def named_replicates(options: DesignOptions) -> str:
    """A paired donor is one replicate of each condition, however many libraries were made."""
    return options.sample or options.paired or "sample"


def check_replicates(study: Study, options: DesignOptions) -> None:
    """Where the user has named none, the samples must be there, and be independent."""
    if options.sample or options.paired:
        return
    if not study.has("obs/sample"):
        likely = _titled(study, _DONOR) or _titled(study, _SAMPLE)
        example = f", as with `sample={likely[0]!r}`" if likely else " with `sample`"
        raise InputError(
            f"obs has no column 'sample', and cells are no replicates. Name the samples{example}."
        )
    for donor in _titled(study, _DONOR):
        if donor != options.by:
            _refuse_repeated_donors(study, donor, options.by)


def _titled(study: Study, pattern: re.Pattern[str]) -> list[str]:
    return [name for name in study.columns("obs") if pattern.fullmatch(str(name))]


def _refuse_repeated_donors(study: Study, donor: str, by: str) -> None:
    if study.column("obs", donor).nunique() < 2:
        return
    columns = {"donor": donor, "condition": by, "sample": "sample"}
    samples = pools_of({role: labels_in(study, name) for role, name in columns.items()}).labels
    repeated = samples[samples.duplicated(["donor", "condition"])]
    if len(repeated):
        first = repeated.iloc[0]
        raise InputError(
            f"The {donor} {first['donor']!r} has several samples of {first['condition']!r}, and "
            f"those are not independent. Pass `sample={donor!r}` to add them up, or "
            "`sample='sample'` if they are replicates."
        )
    if samples["donor"].duplicated().any():
        say(f"Some of obs[{donor!r}] have several conditions, so `paired={donor!r}` may find more")


def reference_among(conditions: Sequence[str], options: DesignOptions) -> str:
    if len(conditions) < 2:
        raise InputError(
            f"obs[{options.by!r}] has only one value, so there is nothing to compare. "
            "Name the conditions with `by`."
        )
    if options.reference is None:
        controls = [name for name in conditions if _CONTROL.fullmatch(name)]
        reference = controls[0] if len(controls) == 1 else conditions[0]
        say(f"The reference is {reference!r}: a positive change means more than there")
        return reference
    if options.reference not in conditions:
        hint = suggest(options.reference, conditions)
        raise InputError(f"No cell has {options.reference!r} in obs[{options.by!r}]. {hint}")
    return options.reference


def samples_behind(study: Study, name: str) -> str | None:
    """The column of samples or donors, if all cells of each have the same value in this one."""
    for other in [*_titled(study, _SAMPLE), *_titled(study, _DONOR)]:
        if other == name or study.is_coming(f"obs/{other}"):
            continue
        samples = codes_of(study.column("obs", other))
        if 2 * samples.max() < study.n_obs and is_constant_within(study, name, samples):
            return other
    return None
