"""The one spelling of a category level or label, and the spellings of a missing cell."""

import re
import unicodedata
from collections.abc import Iterable, Sequence

import numpy as np

from corefit.arrays import Integers
from corefit.design.batch import MISSING, Factor

USUAL_NA = ("NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NAN", "NULL", "null", "Null", "\\N", "?")
_DECIMAL = re.compile(r"([+-]?)0*([0-9]+)(?:\.([0-9]*?)0*)?")


def level_name(value: object) -> str:
    """The name of a level, the same in every format: 3, 3.0, "3" and " 03" are all "3", and True is "true".

    An accented letter is one character, whether or not the file parts it from its accent.
    """
    if isinstance(value, float | np.floating):
        value = None if np.isnan(value) else np.format_float_positional(value)
    if value is None:
        return MISSING
    text = (value.decode(errors="replace") if isinstance(value, bytes) else str(value)).strip()
    if number := _DECIMAL.fullmatch(text):
        sign, whole, fraction = number.groups()
        digits = f"{whole}.{fraction}" if fraction else whole
        return f"-{digits}" if sign == "-" and digits != "0" else digits
    return text.lower() if text.lower() in ("true", "false") else unicodedata.normalize("NFC", text) or MISSING


def missing_in_text(na: Sequence[str] | None) -> tuple[str, ...]:
    """What marks a missing cell of text. The user's markers replace the usual ones, so that NA can be Namibia."""
    return ("", *(USUAL_NA if na is None else na))


def missing_in_numbers(na: Sequence[str] | None) -> tuple[str, ...]:
    """What marks a missing number. The usual markers always count, since none of them could be a number."""
    return ("", *USUAL_NA, "na", "None", "none", *(na or ()))


def named_factor(codes: Integers, values: Iterable[object], na: Sequence[str] | None) -> Factor:
    """The factor whose rows are `values[codes]`, with values of one name joined into one level."""
    absent = set(map(level_name, missing_in_text(na)))
    lookup: dict[str, int] = {}
    recoded = [lookup.setdefault(MISSING if name in absent else name, len(lookup)) for name in map(level_name, values)]
    if len(lookup) < len(recoded):
        codes = np.array(recoded, np.int32)[codes]
    return Factor(codes, tuple(lookup))
