"""What a column's name states: its unit, and whether it is a time."""

import re
import unicodedata
from typing import Literal, NamedTuple

from scipy import constants

from vipc.errors import InputError

Kind = Literal["time", "length", "angle", "other"]


class Unit(NamedTuple):
    symbol: str
    factor: float  # to SI
    kind: Kind


def _named(kind: Kind, factors: dict[str, float]) -> dict[str, Unit]:
    """Each key lists spellings, and the longer ones have a plural too."""
    return {
        spelling + plural: Unit(spellings.split()[0], factor, kind)
        for spellings, factor in factors.items()
        for spelling in spellings.split()
        for plural in ("", "s")[: 1 + (len(spelling) > 2)]
    }


UNITS = (
    _named(
        "time",
        {
            "s sec second": 1.0,
            "ms msec milli millisec millisecond": constants.milli,
            "us μs usec μsec micro microsec microsecond": constants.micro,
            "ns nsec nano nanosec nanosecond": constants.nano,
            "min minute": constants.minute,
            "h hr hrs hour": constants.hour,
            "d day": constants.day,
        },
    )
    | _named(
        "length",
        {
            "m meter metre": 1.0,
            "km kilometer kilometre": constants.kilo,
            "cm centimeter centimetre": constants.centi,
            "mm millimeter millimetre": constants.milli,
            "um μm micron micrometer micrometre": constants.micro,
            "nm nanometer nanometre": constants.nano,
            "in inch inches": constants.inch,
            "ft foot feet": constants.foot,
        },
    )
    | _named(
        "angle",
        {
            "rad radian": 1.0,
            "mrad milliradian": constants.milli,
            "urad μrad microradian": constants.micro,
            "deg ° o degree degré grado gradi": constants.degree,  # the ordinal º normalizes to "o"
            "cdeg centidegree": constants.centi * constants.degree,
            "mdeg millidegree": constants.milli * constants.degree,
            "arcmin": constants.arcmin,
            "arcsec": constants.arcsec,
            "rev revolution rotation turn": 2 * constants.pi,
        },
    )
    | _named(
        "other",
        {
            "- n v volt a amp ampere k kelvin °c degc pa w hz kg": 1.0,
            "mv ma mn": constants.milli,
            "kn kpa kw": constants.kilo,
            "bar": constants.bar,
            "rpm": 2 * constants.pi / constants.minute,
            "dps": constants.degree,
        },
    )
)
# At the end of a name, these are more often an index or an axis, as in joint_a.
_ONLY_IN_BRACKETS = {*"adknvwo-", "day", "bar", "turn", "rotation", "mn", "ma"}
# Within a name, other units are more often something else, as in min_angle or rev_1.
_ANYWHERE = {"ms", "us", "ns", "mm", "cm", "um", "deg", "rad", "mrad"}
# Only the device knows what these are in SI.
# "in" may mean an input, and "grad" a degree or a gon.
_UNKNOWN = re.compile(
    r"(count|cnt|tick|step|pulse|pixel|cycle)s|count|cnt|tick"
    r"|px|lsb|adc|pct|percent|%|in|grad"
)
_BRACKETED = re.compile(r"[(\[{]\s*(?:in )?([^()\[\]{}]*?)\s*[)\]}]")
_TIME_WORDS = {"time", "timestamp", "stamp", "datetime", "elapsed", "uptime", "millis", "micros"}
_STEMS = "timestamp|time|elapsed|t|angle|position|pos|distance|dist|theta|x|y|z|q"


def words_of(name: str) -> list[str]:
    """In lower case, split at punctuation, digits and capitals: "joint1AngleDeg" has four."""
    text = unicodedata.normalize("NFKC", name)
    text = re.sub(r"(?<=[a-z]{2})(?=[A-Z])|(?<=\b[a-z])(?=[A-Z][a-z])", " ", text).lower()
    text = re.sub(
        rf"\b({_STEMS})(?=([mun]s|[mun]?secs?|millis|micros|deg|degrees|rad|[mc]m)\b)", r"\1 ", text
    )
    return re.findall(r"[^\W\d_]+|\d+|°|%$", text)


def names_time(name: str) -> bool:
    words = words_of(name)
    if {"dt", "delta", "step", "period", "interval"} & set(words):
        return False
    return bool(_TIME_WORDS & set(words)) or (words[:1] == ["t"] and not "".join(words[1:2]).isdigit())


def unit_spelled(text: str) -> Unit | None:
    """One unit, or a product or quotient such as "N m" or "deg/s^2"."""
    text = unicodedata.normalize("NFKC", text).strip().rstrip(".")
    if text.endswith("Nm"):  # which in lower case is a nanometer
        text = f"{text[:-2]}N m"
    if known := UNITS.get(text.lower()):
        return known
    factor = 1.0
    for side, sign in zip(re.split(r"/| per ", text.lower(), maxsplit=1), (1, -1), strict=False):
        for term in re.split(r"[ *·./]+", side.strip()):
            found = re.fullmatch(r"(\D+?)(?:\^(-?\d)|(?<=s)(2))?", term)
            if not found or found[1] not in UNITS:
                return None
            factor *= UNITS[found[1]].factor ** (sign * int(found[2] or found[3] or 1))
    return Unit(text, factor, "other")


def unit_of(name: str) -> Unit | None:
    """The unit in brackets, or among the words of a name. None if it states none."""
    stated = [text for text in _BRACKETED.findall(name) if not re.fullmatch(r"\d*|t", text)]
    if not stated:
        return _unit_among_words(name)
    units = list(filter(None, map(unit_spelled, stated)))
    if not units:
        raise _unknown(stated[-1])
    units += [UNITS[word] for word in words_of(_BRACKETED.sub("", name))[-1:] if word in _ANYWHERE]
    if len({unit.factor for unit in units}) > 1:
        raise InputError(f"it has several units, {[unit.symbol for unit in units]}. Keep one.")
    return units[0]


def _unit_among_words(name: str) -> Unit | None:
    words = words_of(re.sub(r"\(t\)", "", name))
    rate = re.search(r"(?:^| )([^\W\d]{2,}|m|°) (?:per )?(s|sec|min)( 2)?$", " ".join(words))
    if rate and rate[1] in UNITS and UNITS[rate[1]].kind in ("length", "angle"):
        return unit_spelled(f"{rate[1]}/{rate[2]}{'^2' * bool(rate[3])}")
    if name.endswith("Nm"):
        return unit_spelled("Nm")
    if words and _UNKNOWN.fullmatch(words[-1]):
        raise _unknown(words[-1])
    for place, word in reversed(list(enumerate(words, 1))):
        unit = None if word in _ONLY_IN_BRACKETS else UNITS.get(word)
        if word in ("min", "h") and not names_time(name):  # as in x_min or height_h
            continue
        if unit and (place == len(words) or unit.symbol in _ANYWHERE):
            return unit
    return None


def _unknown(text: str) -> InputError:
    known = ", ".join(dict.fromkeys(unit.symbol for unit in UNITS.values() if unit.kind != "other"))
    return InputError(
        f"{text!r} is not a unit that vipc can convert. Write one of {known} in brackets, and convert the "
        "values to it. If it is no unit, take it out of the name."
    )
