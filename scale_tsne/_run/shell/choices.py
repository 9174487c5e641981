"""A choice of cells as it is typed, such as leiden=0."""

from scale_tsne._errors import InputError


def typed_choice(flag: str, texts: list[str]) -> dict[str, object]:
    """The flag is repeated for more values, since one may hold commas."""
    columns, signs, values = zip(*(text.partition("=") for text in texts), strict=True)
    if not all(signs) or not all(columns) or len(set(columns)) > 1:
        raise InputError(
            f"{flag} takes KEY=VALUE for one column of obs, as in {flag} type=B {flag} type=NK."
        )
    return {"column": columns[0], "values": values}
