"""Text becomes tokens: words, then adjacent runs of them, then combinations."""

import numpy as np

from streamnb.kernels import status
from streamnb.kernels.characters import (
    FOLDED_MASK,
    LETTER,
    PUNCTUATION,
    QUOTE,
    ROLE_SHIFT,
    SPACE,
    Characters,
    decode,
    encode,
)
from streamnb.kernels.compiler import inline
from streamnb.kernels.hashing import Bytes, find, hash_bytes
from streamnb.kernels.machine import copy_bytes
from streamnb.kernels.message import Message

MAX_WORD_BYTES = 128
_HASH_DIGITS = 16


@inline
def shorten(spelling: Bytes, start: int, end: int) -> int:
    """Cut an overlong word down to its beginning and a hash of the whole. Returns its end."""
    if end - start <= MAX_WORD_BYTES:
        return end
    whole = 0
    for position in range(start, end):  # A fixed function, because the result is saved.
        whole = (whole ^ spelling[position]) * 0x100000001B3
    end = start + MAX_WORD_BYTES - _HASH_DIGITS - 1
    while spelling[end] & 0xC0 == 0x80:
        end -= 1
    spelling[end] = ord("#")
    for digit in range(_HASH_DIGITS):
        spelling[end + 1 + digit] = ord("a") + (whole >> 4 * digit & 15)
    return end + 1 + _HASH_DIGITS


@inline
def split_words(
    message: Message, characters: Characters, data: Bytes, at: int, end: int, rewritten: bool
) -> None:
    """Append each word of `data[at:end]` as a token; `finish_words` hashes them."""
    state, spelling, tokens = message.state[0], message.spelling, message.tokens
    count, start = state.tokens, state.spelling
    used = start
    while at <= end:
        while at < end and data[at] < 0x80:
            entry = characters[data[at]]
            if entry >> ROLE_SHIFT & 3 != LETTER:
                break
            spelling[np.uint64(used)] = entry
            used, at = used + 1, at + 1
        code, at = int(np.int64(data[at])) if at < end else ord(" "), at + 1
        if code >= 0x80:
            code, at = decode(data, at - 1)
            code = code if rewritten else characters[code] & FOLDED_MASK
        role = characters[code] >> ROLE_SHIFT & 3
        if role == LETTER:
            used = encode(code, spelling, used)
            continue

        if used > start:
            tokens[count].start, tokens[count].end = start, shorten(spelling, start, used)
            spelling[tokens[count].end] = ord(" ")
            start = used = tokens[count].end + 1
            count += 1
        if code == QUOTE and rewritten:
            while data[at] != QUOTE:
                spelling[used] = data[at]
                used, at = used + 1, at + 1
            at += 1
        elif role != SPACE and (role != PUNCTUATION or state.blends):
            used = encode(code, spelling, used)
        if used > start:
            tokens[count].start, tokens[count].end = start, shorten(spelling, start, used)
            spelling[tokens[count].end] = ord(" ")
            start = used = tokens[count].end + 1
            count += 1
    state.tokens, state.spelling = count, used


@inline
def finish_words(message: Message, first: int) -> None:
    """Hash the tokens from `first` on and drop stop words, leaving one space between the rest."""
    state, spelling, tokens = message.state[0], message.spelling, message.tokens
    kept, gap = first, 0
    for index in range(first, state.tokens):
        start, end = tokens[index].start, tokens[index].end
        key = hash_bytes(spelling, start, end)
        if len(message.stop_words) and find(message.stop_slots, message.stop_words, key) >= 0:
            gap += end + 1 - start
            continue
        if gap:
            for position in range(start, end + 1):
                spelling[position - gap] = spelling[position]
        token = tokens[kept]
        token.hash, token.start, token.end, token.value = key, start - gap, end - gap, 1.0
        kept += 1
    state.tokens = kept


@inline
def add_token(message: Message, start: int, end: int, value: float) -> None:
    state = message.state[0]
    token = message.tokens[state.tokens]
    token.hash = hash_bytes(message.spelling, start, end)
    token.start, token.end, token.value = start, end, value
    state.tokens += 1


@inline
def add_ngrams(message: Message, first: int, last: int) -> None:
    tokens = message.tokens
    for extra in range(1, message.state[0].ngrams):
        for index in range(first, last - extra):
            add_token(message, tokens[index].start, tokens[index + extra].end, 1.0)


@inline
def _precedes(message: Message, left: int, right: int) -> bool:
    a, b = message.tokens[left], message.tokens[right]
    for offset in range(min(a.end - a.start, b.end - b.start)):
        x, y = message.spelling[a.start + offset], message.spelling[b.start + offset]
        if x != y:
            return bool(x < y)
    return bool(a.end - a.start < b.end - b.start)


@inline
def add_combinations(message: Message, first: int, last: int) -> int:
    """Join each word with sets of different words in the window after it, in byte order."""
    state, tokens, spelling, order = (
        message.state[0],
        message.tokens,
        message.spelling,
        message.order,
    )
    for anchor in range(first, last - 1):
        usable = size = room = 0
        for offset in range(min(len(order), last - anchor)):
            repeated = False
            for rank in range(size):
                repeated |= tokens[anchor + order[rank]].hash == tokens[anchor + offset].hash
            if not repeated:
                rank = size
                while rank and _precedes(message, anchor + offset, anchor + order[rank - 1]):
                    order[rank] = order[rank - 1]
                    rank -= 1
                order[rank] = offset
                usable, size = usable | 1 << offset, size + 1
                room += tokens[anchor + offset].end - tokens[anchor + offset].start + 3
        if state.tokens + len(message.patterns) > len(tokens):
            return status.TOKENS_FULL
        if state.spelling + room * len(message.patterns) > len(spelling):
            return status.SPELLING_FULL

        for pattern in message.patterns:
            if pattern & ~usable:
                continue
            used = state.spelling
            for rank in range(size):
                if pattern >> order[rank] & 1:
                    word = tokens[anchor + order[rank]]
                    copy_bytes(spelling, used, spelling, word.start, word.end - word.start)
                    used += word.end - word.start + 3
                    spelling[used - 3] = spelling[used - 1] = ord(" ")
                    spelling[used - 2] = ord("&")
            add_token(message, state.spelling, used - 3, 1.0)
            state.spelling = used - 3
    return status.DONE
