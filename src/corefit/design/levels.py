"""The one spelling of a category level or label, and the spellings of a missing cell."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from decimal import Decimal
from functools import lru_cache

import numpy as np

from corefit.arrays import Integers
from corefit.design.batch import MISSING, Factor
from corefit.design.spec import VERSION

USUAL_NA = ("NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NAN", "NULL", "null", "Null", "\\N", "?")
_DECIMAL = re.compile(r"([+-]?)0*([0-9]+)(?:\.([0-9]*?)0*)?")
_WHOLE_FLOAT = re.compile(r"-?(0|[1-9][0-9]*)\.0")


def level_name(value: object, version: int = VERSION) -> str:
    """The name of a level, the same in every format.

    A number and its plain text have one name: 3, 3.0, "3" and "3.0" are all "3". Other text keeps its spelling, so
    that the codes "03" and "3.10" differ from "3" and "3.1". Version 1 named all text that looks like a number by
    its value. True is "true", and an accented letter is one character, whether or not it is parted from its accent.
    """
    is_text = isinstance(value, str | bytes)
    if isinstance(value, float | np.floating):
        value = None if np.isnan(value) else np.format_float_positional(value)
    elif isinstance(value, bytes):
        value = value.decode(errors="replace" if version == 1 else "backslashreplace")
    elif isinstance(value, Decimal) and version > 1:
        value = f"{value:f}"
    if value is None:
        return MISSING
    text = str(value).strip()
    if (number := _DECIMAL.fullmatch(text)) and (not is_text or version == 1 or _WHOLE_FLOAT.fullmatch(text)):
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


def named_factor(codes: Integers, values: Iterable[object], na: Sequence[str] | None, version: int) -> Factor:
    """The factor whose rows are `values[codes]`, with values of one name joined into one level."""
    markers = missing_in_text(na)
    lookup: dict[str, int] = {}
    recoded = [
        lookup.setdefault((_text_level if type(value) is str else _level)(value, markers, version), len(lookup))
        for value in values
    ]
    if len(lookup) < len(recoded):
        codes = np.array(recoded, codes.dtype if len(lookup) < 128 else np.int32).take(codes)
    return Factor(codes, tuple(lookup))


def _level(value: object, markers: tuple[str, ...], version: int) -> str:
    name = level_name(value, version)
    # By the rule of version 1, the marker "-9.00" names the number −9 too.
    return MISSING if name in _marker_names(markers, version if isinstance(value, str | bytes) else 1) else name


_text_level = lru_cache(maxsize=2**15)(_level)  # each batch of a table has much the same levels


@lru_cache(maxsize=16)
def _marker_names(markers: tuple[str, ...], version: int) -> frozenset[str]:
    return frozenset(level_name(marker, version) for marker in markers)
