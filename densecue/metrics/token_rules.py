"""The kinds of token that pycocoevalcap's tokenizer, Stanford's of 2014, finds in ASCII text.

The oddities are deliberate: published scores depend on them.
"""

import re
from collections.abc import Callable
from typing import NamedTuple


class Rule(NamedTuple):
    pattern: re.Pattern[str]
    """Group 1 is the token. The rest is context: it counts toward the length, and is read again."""
    spell: Callable[[str], str]


def _rule(token: str, before: str = "", spell: Callable[[str], str] = str) -> Rule:
    return Rule(re.compile(f"({token})(?:{before})", re.ASCII | re.DOTALL), spell)


def _any_case(words: str) -> str:
    return f"(?i:{'|'.join(sorted(words.split(), key=len, reverse=True))})"


def _capitalised(words: str) -> str:
    return "|".join(f"{word[0]}(?i:{word[1:]})" for word in words.split())


def _replacing(replacements: dict[str, str]) -> Callable[[str], str]:
    pattern = re.compile("|".join(map(re.escape, replacements)))
    return lambda token: pattern.sub(lambda match: replacements[match[0]], token)


def _always(text: str) -> Callable[[str], str]:
    return lambda _: text


_NO_BREAK = {" ": "\xa0"}
_PARENTHESES = {"(": "-LRB-", ")": "-RRB-"}
_BRACKETS = {**_PARENTHESES, "[": "-LSB-", "]": "-RSB-", "{": "-LCB-", "}": "-RCB-"}
_join_spaces = _replacing(_NO_BREAK)
_plain_quotes = _replacing({"&apos;": "'", "&quot;": "''", '"': "''"})


def _plain_ampersands(token: str) -> str:
    return re.sub("(?i)&amp;", "&", token)


_SPACE = r"[ \t\n]"
_APOSTROPHE = "(?:'|(?i:&apos;))"
_INNER_APOSTROPHE = "(?:['`]|(?i:&apos;))"
_ACCENTED = "(?i:&[aeiou](?:acute|grave|uml);)"
_ALNUM = "[A-Za-z0-9]"
_LETTER = f"(?:[A-Za-z]|{_ACCENTED})"
_LETTERS_OR_DIGITS = f"(?:{_ALNUM}|{_ACCENTED})"
_WORD = f"{_LETTER}{_LETTERS_OR_DIGITS}*(?:[.!?]{_LETTER}{_LETTERS_OR_DIGITS}*)*"
_CLITIC = f"{_APOSTROPHE}(?i:[msd]|re|ve|ll)"
_NEGATION = f"[nN]{_INNER_APOSTROPHE}[tT]"
_INITIALS = r"[A-Za-z](?:\.[A-Za-z])+"
_DOTTED_NAME = _any_case(r"(?:canada|sino|korean|eu|japan|non)-u\.s u\.s\.-u\.k u\.s\.-u\.s\.s\.r")
_ACRONYM = f"(?:{_DOTTED_NAME}|{_INITIALS})"

_PART = f"(?:[dDoOlL]{_INNER_APOSTROPHE}{_ALNUM})?{_ALNUM}+"
_COMPOUND = f"{_PART}(?:[-_]{_PART})*"
_DOTTED_COMPOUND = rf"{_ALNUM}[A-Za-z0-9.,]*(?:-(?>{_ACRONYM}\.|{_ALNUM}+))+"
_COMPANY = "[A-Z]+(?:(?:(?i:&amp;)|[+&])[A-Z]+)+"
_SLASH_PART = f"{_ALNUM}+(?:-[A-Za-z]+){{0,2}}"

_TAG_NAME = "[A-Za-z][A-Za-z0-9_:.-]*"
_ATTRIBUTE = f"""{_TAG_NAME}(?: *= *(?:'[^']*'|"[^"]*"))?"""
_TAG = rf"<(?:[!?][A-Za-z-][^>\n]*|{_TAG_NAME}(?: +{_ATTRIBUTE})* */?|/{_TAG_NAME}) *>"

_NOT_IN_ADDRESS = r' \t\n"<>|()'
_URL_END = rf"[^{_NOT_IN_ADDRESS}.!?{{}},-]"
_URL_PATH = f"/[^{_NOT_IN_ADDRESS}]+{_URL_END}"
_HOSTS = (
    rf"(?i:www)\.(?:[^{_NOT_IN_ADDRESS}.!?{{}},]+\.)+[A-Za-z]{{2,4}}",
    rf"(?:[^{_NOT_IN_ADDRESS}`'!{{}}$,-_]+\.)+(?i:com|net|org|edu)",
)
_EMAIL = (
    rf"(?:<|(?i:&lt;))?{_ALNUM}[^{_NOT_IN_ADDRESS}{{}}]*@"
    rf"(?:[^{_NOT_IN_ADDRESS}{{}}.]+\.)*[^{_NOT_IN_ADDRESS}{{}}.]+>?"
)
_FILE_TYPE = _any_case(
    "bat bmp c cgi class cpp dll doc docx exe gif gz h htm html jar java jpeg jpg mov mp3 pdf php "
    "pl png ppt ps py sql tar txt wav x xml zip"
)

# Three kinds of abbreviation keep their period. They differ in what they may stand before.
_BEFORE_NUMBER = _any_case("art bldg ca fig figs no nos op pp prop")
_TITLE = _any_case(
    "a[.]k[.]a adj adm adv alex assoc asst atty attys ave brig capt cf cie cmdr col comdr cpl dept "
    "det dr drs elec ens ft gen gov govs hon insp invt jos lieut lt m(?-i:[ft])g maj messrs mlle "
    "mme mr mrs ms msgr mt natl pfc ph pres prof profs pvt rep reps rev sen sens sfc sgt spc st "
    "ste supt supts treas vs wm"
)
_MAY_END_SENTENCE = "|".join(
    [
        _any_case(
            "al ala apr ariz assn aug bancorp bhd bldg blvd bros calif co colo conn corp cos ct "
            "dak dec ed[.]d esq est etc ext feb fla fri ga inc ind intl jan jr jul jun kan kans ky "
            "ltd mar md mich minn mo mon mont neb nev nov oct okla penn ph[.]d plc rd rt sep "
            "pp?t(?-i:[ey])s? sept seq sq sr sys tel tenn thu thurs tue tues univ va vt wed wis "
            "wisc wyo"
        ),
        # In lower case these are ordinary words.
        _capitalised("Ark Az Del Ill La Mass Miss Ore Pa Tex Wash"),
    ]
)
_SENTENCE_OPENER = _capitalised(
    "A About According Additionally After An As At But Earlier He Her Here However If In It Last "
    "Many More Mr[.] Ms[.] Now Once One Other Our She Since So Some Such That The Their Then There "
    "These They This We What When While Yet You"
)
_WITH_APOSTROPHE = (
    f"{_APOSTROPHE}[nN]{_APOSTROPHE}?",
    f"(?i:[ldj]|dunkin|somethin|ol){_APOSTROPHE}",
    f"{_APOSTROPHE}(?i:em|[2-9]0s|till?|cause)",
    f"[A-HJ-XZn]{_INNER_APOSTROPHE}[A-Za-z]{{2,}}",
    f"[A-Za-z]+[aeiouyAEIOUY]{_INNER_APOSTROPHE}[aeiouA-Z][A-Za-z]*",
    r"(?i:cont'd\.?|nor'easter|c'mon|e'er|s'mores|ev'ry|li'l|nat'l)",
    f"[oO]{_INNER_APOSTROPHE}[oO]",
)
_EYE = r"[-^x=~<>']"

# At each position the longest match wins, and among equals the first.
RULES = (
    _rule(r"[cC]\+\+|[cCfF]#"),
    _rule("(?i:can)", "(?i:not)"),
    _rule("(?i:gon|wan)", "(?i:na)"),
    _rule("(?i:gim|lem)", "(?i:me)"),
    _rule("(?i:got)", "(?i:ta)"),
    _rule("'[tT]", "(?i:was|is)"),
    _rule(_TAG, spell=_join_spaces),
    _rule("(?i:&(?:md|mdash|ndash);)", spell=_always("--")),
    _rule("(?i:&amp;)", spell=_always("&")),
    _rule(r"(?i:&(?:ht|tl|ur|lr|qc|ql|qr|odq|cdq|#\d+);)"),
    # Words
    _rule(_WORD, _CLITIC),
    _rule("[A-Za-z]*[A-MO-Za-mo-z]", _NEGATION),
    _rule(_WORD),
    *map(_rule, _WITH_APOSTROPHE),
    _rule(f"[yY]{_APOSTROPHE}", "[A-Za-z]"),
    # Addresses
    _rule(f"(?i:https?)://[^{_NOT_IN_ADDRESS}{{}}]+{_URL_END}"),
    *(_rule(host + path) for host in _HOSTS for path in ("", _URL_PATH)),
    _rule(_EMAIL),
    _rule(rf"@[A-Za-z_]\w*|#{_LETTER}+"),
    _rule(_CLITIC, "[^A-Za-z]", _plain_quotes),
    _rule(_NEGATION, "[^A-Za-z]", _plain_quotes),
    # Numbers
    _rule(r"\d{1,2}[-/]\d{1,2}[-/]\d{2,4}"),
    _rule(r"[-+]?(?:\d*(?:[.:,]\d+)+|\d+)"),
    _rule(r"(?:\d{1,4}[- ])?\d{1,4}\\?/\d{1,4}", spell=_join_spaces),
    _rule(
        r"(?i:-(?:[lr][rcs]b)-|c\.d\.s|pro-|anti-|s&(?:amp;)?(?:p-500|ls)"
        rf"|cap{_APOSTROPHE}n|c{_APOSTROPHE}est)",
        spell=_plain_ampersands,
    ),
    _rule(rf"{_SLASH_PART}(?:\\?/{_SLASH_PART}){{1,2}}"),
    _rule(r"[A-Z]*\$|#"),
    # Periods that belong to a word
    _rule(rf"{_BEFORE_NUMBER}\.", rf"{_SPACE}?\d"),
    _rule(r"[A-Za-z]", rf"\.{_SPACE}+(?:{_SENTENCE_OPENER}|{_TAG}){_SPACE}"),
    _rule(r"(?i:pt[ey]|co)\.", r"[ \t](?i:ltd|lim)"),
    _rule(rf"(?:{_MAY_END_SENTENCE})\.", ".."),
    _rule(rf"(?:{_ACRONYM}|{_TITLE}|[A-Za-z])\."),
    _rule(_ACRONYM, _SPACE),
    _rule(rf"{_APOSTROPHE}\d\d", _SPACE),
    _rule(rf"{_LETTERS_OR_DIGITS}+(?:\.{_LETTERS_OR_DIGITS}+)*\.{_FILE_TYPE}", r"[ \t\n.?!,]"),
    _rule(rf"{_WORD}\.", "[,;:]"),
    # Telephone numbers
    _rule(
        r"(?:\(\d{2,3}\) ?|\+{0,2}(?:\d{2,4}[- ])?\d{2,4}[- ])\d{3,4}[- ]?\d{3,5}",
        spell=_replacing(_NO_BREAK | _PARENTHESES),
    ),
    _rule(r"(?:\+{0,2}\d{2,4}\.)?\d{2,4}\.\d{3,4}\.\d{3,5}"),
    # Faces and punctuation
    _rule('"|(?i:&quot;)', spell=_plain_quotes),
    _rule("<|(?i:&lt;)", spell=_always("<")),
    _rule(">|(?i:&gt;)", spell=_always(">")),
    _rule(r"[<>]?[:;=][-o*']?[()DPdpO\\{@|\[\]]", "[^A-Za-z0-9]", _replacing(_PARENTHESES)),
    _rule(
        rf"{_EYE}_{_EYE}|\({_EYE}[_.]?{_EYE}\)|\([\^x=~<>']-[\^x=~<>'`]\)",
        spell=_replacing(_PARENTHESES),
    ),
    _rule(r"[(){}\[\]]", spell=_replacing(_BRACKETS)),
    _rule("-{1,4}", spell=_always("--")),
    _rule(r"\.{3,5}|(?:\. ){2,4}\.", spell=_always("...")),
    _rule(r"-+|@+|#+|_+|\*+|(?:\\\*){1,3}|[?!]+"),
    # Compounds
    _rule(rf"{_DOTTED_COMPOUND}\.", "[,;:]"),
    _rule(_DOTTED_COMPOUND),
    _rule(rf"{_COMPOUND}\.", "[,;:]"),
    _rule(_COMPOUND),
    _rule(rf"{_COMPANY}\.", "[,;:]", _plain_ampersands),
    _rule(_COMPANY, spell=_plain_ampersands),
    # Leftovers
    _rule("'", r"[A-Za-z][^ \t\n]"),
    _rule(_CLITIC, spell=_plain_quotes),
    _rule(_NEGATION, spell=_plain_quotes),
    _rule("''|``?|" + _APOSTROPHE, spell=_plain_quotes),
    _rule("<<|>>|[!-~]"),
    _rule("(?i:&nbsp;)|.", spell=_always("")),
)
