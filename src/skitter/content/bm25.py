"""BM25 over the words of any language."""

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from functools import cache

_K1 = 1.2
_B = 0.75
_STEM_LENGTH = 7
# Thai, Lao, Myanmar, Khmer, kana, Han and Hangul, where spaces do not mark the words.
_UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af"
_INDIC = "\u0900-\u0963\u0966-\u0dff"  # \w leaves out their vowel signs
_ACCENTS = re.compile("[\u0300-\u036f\u0591-\u05c7\u064b-\u065f]+")
_ENDING = re.compile(r"(?<=...)(?:(?:(?<=([bgmnprt]))\1)?(?:ings?|ed)|(?<!s)s)$")
_NO_PUNCTUATION = bytes(byte if byte > 127 or chr(byte).isalnum() else 32 for byte in range(256))
_VOWELS = "aeiouyаеиоуыьэюя"
_STOP_WORDS = frozenset(
    "a an and are as at be by can do does for from how i in is it my of on or that the this to "  # noqa: SIM905
    "what when where which who why with you".split()
)


@cache
def _word_pattern() -> re.Pattern[str]:
    """Compiled on first use, since such wide ranges take milliseconds."""
    return re.compile(f"([{_UNSPACED}]+)|((?:[^\\W_{_UNSPACED}]|[{_INDIC}])+)")


def _words(text: str) -> list[str]:
    text = text.casefold()
    if not text.isascii():
        text = unicodedata.normalize("NFC", _ACCENTS.sub("", unicodedata.normalize("NFKD", text)))
    words = []
    # Most of most texts is ASCII, which is split many times faster than the pattern reads it.
    for part in text.encode(errors="replace").translate(_NO_PUNCTUATION).decode().split():
        if part.isascii():
            words.append(part)
            continue
        for run, word in _word_pattern().findall(part):
            if word:
                words.append(word)
            else:
                words += [run[start : start + 2] for start in range(max(len(run) - 1, 1))]
    return words


def _stem(word: str) -> str:
    """Cut off what inflection usually adds, without knowing the language."""
    if len(word) < 4 or not word.isalpha():
        return word
    word = _ENDING.sub("", word[:30])
    return (word[:3] + word[3:].rstrip(_VOWELS))[:_STEM_LENGTH]


def check_query(query: str) -> None:
    if not isinstance(query, str):
        raise TypeError(f"query must be a string, not {query!r}")
    if not _words(query):
        raise ValueError(f"query must hold at least one word, not {query!r}")


class Query:
    def __init__(self, query: str) -> None:
        check_query(query)
        words = _words(query)
        self._terms = frozenset(map(_stem, [w for w in words if w not in _STOP_WORDS] or words))
        self._starts = frozenset(term[:2] for term in self._terms)
        self._ideographs = [term for term in self._terms if len(term) == 1 and term >= "\u3400"]

    def rank(self, texts: Sequence[str]) -> list[float]:
        """The score of each text. A word counts for more the fewer of them hold it."""
        counted = [self._count(text) for text in texts]
        usual = sum(length for _, length in counted) / max(len(counted), 1) or 1
        holders = Counter(term for counts, _ in counted for term in counts)
        rarity = {term: math.log((len(texts) + 1) / (n + 0.5)) for term, n in holders.items()}
        return [
            math.fsum(rarity[term] * _weight(n, length / usual) for term, n in counts.items())
            for counts, length in counted
        ]

    def match(self, text: str, usual_length: int) -> float:
        """From 0 to 1: how much of the query one text holds, whatever other texts there are."""
        counts, length = self._count(text)
        weights = math.fsum(_weight(n, length / usual_length) for n in counts.values())
        return weights / len(self._terms)

    def _count(self, text: str) -> tuple[Counter[str], int]:
        """How often each term occurs, and the number of words."""
        words = _words(text)
        stems = [_stem(word) for word in words if word[:2] in self._starts]
        counts = Counter([stem for stem in stems if stem in self._terms])
        for ideograph in self._ideographs:  # a word of one character hides inside the pairs
            if occurrences := text.count(ideograph):
                counts[ideograph] = occurrences
        return counts, len(words)


def _weight(count: int, relative_length: float) -> float:
    return count / (count + _K1 * (1 - _B + _B * relative_length))
