"""Error messages that list or suggest field names."""

from difflib import get_close_matches

from connectors.errors import UserError

MAX_SEARCHED_NAMES = 5000  # When a similar name is suggested.


def make_unknown_field_error(name: str, names: list[str], flag: str) -> UserError:
    matches = get_close_matches(name, names[:MAX_SEARCHED_NAMES], 1)
    hint = f"did you mean {matches[0]!r}?" if matches else f"the fields are {format_names(names)}"
    return UserError(f"{flag} names {name!r}, which is no field of the source; {hint}")


def format_names(names: list[str]) -> str:
    """Join names with commas, and elide the middle of a long list."""
    shown_names = names if len(names) <= 30 else [*names[:25], "...", *names[-4:]]
    return ", ".join(name if name.isprintable() else repr(name) for name in shown_names)
