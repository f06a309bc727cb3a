"""The tokens of some words, all in one spelling: with a leading space, or without."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from tokenizers import Tokenizer

from numberform.fits.matrices import check_size
from numberform.text import format_list

SPACED, BARE = " {}", "{}"
SPACES = "▁", "Ġ", " "  # as SentencePiece and byte-level vocabularies write one
MAX_NAMED = 12


@dataclass(frozen=True)
class Tokens:
    spelling: str
    words: list[str]  # in that spelling
    pieces: list[list[int]]  # each word's tokens

    @property
    def ids(self) -> list[int]:
        """Each word's last token."""
        return [pieces[-1] for pieces in self.pieces]

    @property
    def split(self) -> int:
        """How many of the words are several tokens."""
        return sum(len(pieces) > 1 for pieces in self.pieces)

    @property
    def missing(self) -> list[str]:
        return [word for word, pieces in zip(self.words, self.pieces, strict=True) if not pieces]


def _has_space(tokenizer: Tokenizer, token: int) -> bool:
    return (tokenizer.id_to_token(token) or "").startswith(SPACES)


def _encode_text(tokenizer: Tokenizer, text: str) -> list[int]:
    """No tokens, unless they decode to `text`. The token for an unknown word does not."""
    ids = tokenizer.encode(text, add_special_tokens=False).ids
    decoded, original = ("".join(each.split()).casefold() for each in (tokenizer.decode(ids), text))
    return ids if decoded == original else []


def _find_single_token(tokenizer: Tokenizer, text: str) -> list[int]:
    """The one token that is spelled as `text`, with or without its space, or none."""
    ids, bare = _encode_text(tokenizer, text), _encode_text(tokenizer, text.lstrip())
    if bare and _has_space(tokenizer, bare[0]):
        # This tokenizer puts a space before any text, so "5" comes out as the token for " 5".
        token = tokenizer.token_to_id(text)
        ids = bare if text.startswith(" ") else [] if token is None else [token]
    return ids if len(ids) == 1 else []


def _select_spelling(
    tokenizer: Tokenizer, words: Sequence[object], spellings: list[str], is_single: bool
) -> Tokens:
    """The spelling with the fewest words missing, and then the fewest tokens."""
    candidates, encode = [], _find_single_token if is_single else _encode_text
    for spelling in spellings:
        texts = [spelling.replace("{}", str(word)) for word in words]
        pieces = [encode(tokenizer, text) for text in texts]
        is_spaced = not is_single and all(ids and _has_space(tokenizer, ids[0]) for ids in pieces)
        if spelling == BARE and is_spaced:  # the tokenizer has added the space
            spelling, texts = SPACED, [f" {text}" for text in texts]
        candidates.append(Tokens(spelling, texts, pieces))
    if candidates[0].pieces == candidates[-1].pieces:  # the tokenizer ignores a leading space
        return candidates[-1]
    return min(candidates, key=lambda each: (len(each.missing), sum(map(len, each.pieces))))


def _format_words(words: list[str]) -> str:
    return format_list([f'"{word}"' for word in words], MAX_NAMED)


def tokenize_words(
    tokenizer: Tokenizer, model: str, words: Sequence[object], spelling: str | None, split: bool
) -> Tokens:
    """One token a word if any spelling allows it. Only if `split` may a word be several."""
    check_size(len(words), 1)
    if not len(words) or "{}" not in (spelling or BARE):
        raise ValueError("expected some words, and a spelling with {} where the word goes")
    spellings = [spelling] if spelling else [SPACED, BARE]
    tokens = _select_spelling(tokenizer, words, spellings, is_single=True)
    if tokens.missing:
        multi_token = _select_spelling(tokenizer, words, spellings, is_single=False)
        if not split:
            advice = "" if multi_token.missing else ". --layers reads each at its last token"
            raise ValueError(
                f"{model} has no single token for {_format_words(tokens.missing)}; it has for the "
                f"first {tokens.pieces.index([]):,} of those given{advice}"
            )
        if multi_token.missing:
            raise ValueError(f"{model} has no tokens for {_format_words(multi_token.missing)}")
        tokens = multi_token
    most_common, count = Counter(map(tuple, tokens.pieces)).most_common(1)[0]
    if count > 1:
        pairs = zip(tokens.words, tokens.pieces, strict=True)
        duplicates = " and ".join(f'"{word}"' for word, ids in pairs if tuple(ids) == most_common)
        raise ValueError(f"{duplicates} are the same token in {model}")
    return tokens
