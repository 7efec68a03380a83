"""Text becomes tokens: words, then adjacent runs of them, then combinations."""

import numpy as np

from streamnb.kernels import status
from streamnb.kernels.characters import (
    FOLDED_MASK,
    HAN,
    LETTER,
    PUNCTUATION,
    QUOTE,
    ROLE_SHIFT,
    WINDOW,
    Characters,
    copy_text,
    decode,
    encode,
    low_bits,
    lower_case,
)
from streamnb.kernels.compiler import inline
from streamnb.kernels.hashing import Bytes, find, hash_bytes, hash_words, seed_for
from streamnb.kernels.machine import (
    bytes_between,
    leading_zeros,
    load_word,
    signed,
    store_word,
    trailing_zeros,
)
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
def _put(message: Message, index: int, start: int, end: int, key: int) -> None:
    token = message.tokens[np.uint64(index)]
    token.hash, token.start, token.end, token.value = key, start, end, 1.0


@inline
def add_token(message: Message, start: int, end: int, value: float) -> None:
    state = message.state[0]
    _put(message, state.tokens, start, end, hash_bytes(message.spelling, start, end))
    message.tokens[np.uint64(state.tokens)].value = value
    state.tokens += 1


@inline
def add_word(message: Message, start: int, word: int, size: int) -> None:
    """Make a token of the first bytes of a machine word."""
    state = message.state[0]
    store_word(message.spelling, start, word)
    _put(message, state.tokens, start, start + size, hash_words(seed_for(size), word, 0, size))
    state.tokens += 1


@inline
def put_ascii(message: Message, index: int, used: int, data: Bytes, start: int, size: int) -> int:
    """Make a token of a short ASCII word, in lower case. Returns where the next may be spelled."""
    spelling, key, offset = message.spelling, seed_for(size), 0
    while True:
        low = lower_case(load_word(data, start + offset))
        high = lower_case(load_word(data, start + offset + 8))
        store_word(spelling, used + offset, low)
        store_word(spelling, used + offset + 8, high)
        key, offset = hash_words(key, low, high, size - offset), offset + 16
        if offset >= size:
            break
    spelling[np.uint64(used + size)] = ord(" ")
    _put(message, index, used, used + size, key)
    return used + size + 1


@inline
def _split_ascii(message: Message, data: Bytes, at: int, end: int) -> int:
    """Take words a window at a time, while they are plain ASCII. Returns where it got to."""
    state = message.state[0]
    count, used, keeps_signs = state.tokens, state.spelling, -signed(state.blends != 0)
    while at < end:
        unusual = bytes_between(data, at, 0x80, 0xFF) | bytes_between(data, at, QUOTE, QUOTE)
        size = min(trailing_zeros(unusual), end - at)
        letters = bytes_between(data, at, ord("a"), ord("z")) | bytes_between(
            data, at, ord("A"), ord("Z")
        )
        letters |= bytes_between(data, at, ord("0"), ord("9")) | bytes_between(
            data, at, ord("_"), ord("_")
        )
        if size < end - at:  # The last word may go on, so it is left for next time.
            size = WINDOW - leading_zeros(~letters & low_bits(size))
            if not size:
                break
        letters &= low_bits(size)
        signs = bytes_between(data, at, 0x21, 0x7E) & ~letters & low_bits(size) & keeps_signs
        firsts = letters & ~(letters << 1) | signs
        lasts = letters & ~(letters >> 1 & low_bits(WINDOW - 1)) | signs
        while firsts:
            first = trailing_zeros(firsts)
            used = put_ascii(
                message, count, used, data, at + first, trailing_zeros(lasts) + 1 - first
            )
            count, firsts, lasts = count + 1, firsts & firsts - 1, lasts & lasts - 1
        at += size
    state.tokens, state.spelling = count, used
    return at


@inline
def _end_word(message: Message, used: int) -> int:
    """Note what has been spelled since the last word, if anything. It is hashed later."""
    state = message.state[0]
    if used > state.spelling:
        end = shorten(message.spelling, state.spelling, used)
        message.spelling[np.uint64(end)] = ord(" ")
        _put(message, state.tokens, state.spelling, end, 0)
        state.tokens, state.spelling = state.tokens + 1, end + 1
    return int(state.spelling)


@inline
def _split_any(
    message: Message, characters: Characters, data: Bytes, at: int, end: int, rewritten: bool
) -> int:
    """Take words a character at a time, up to an ASCII space. Returns where it got to."""
    state, spelling = message.state[0], message.spelling
    first, used = state.tokens, state.spelling
    while at < end:
        code, at = signed(data[np.uint64(at)]), at + 1
        if code == ord(" "):
            break
        if code == QUOTE and rewritten:
            used, size = _end_word(message, used), 0
            while not bytes_between(data, at + size, QUOTE, QUOTE):
                size += WINDOW
            size += trailing_zeros(bytes_between(data, at + size, QUOTE, QUOTE))
            copy_text(spelling, used, data, at, size)
            used, at = _end_word(message, used + size), at + size + 1
            continue
        if code >= 0x80:
            code, at = decode(data, at - 1)
        code = code if rewritten else characters[np.uint64(code)] & FOLDED_MASK
        role = characters[np.uint64(code)] >> ROLE_SHIFT & 3
        if role == LETTER:
            used = encode(code, spelling, used)
        else:
            used = _end_word(message, used)
            if role == HAN or (role == PUNCTUATION and state.blends):
                used = _end_word(message, encode(code, spelling, used))
    _end_word(message, used)
    for index in range(first, state.tokens):  # By now the bytes are quick to read back.
        token = message.tokens[np.uint64(index)]
        token.hash = hash_bytes(spelling, signed(token.start), signed(token.end))
    return at


@inline
def split_words(
    message: Message, characters: Characters, data: Bytes, at: int, end: int, rewritten: bool
) -> None:
    """Append each word of `data[at:end]` as a token, spelled with one space after it."""
    while at < end:
        at = _split_ascii(message, data, at, end)
        at = _split_any(message, characters, data, at, end, rewritten)


@inline
def drop_stop_words(message: Message, first: int) -> None:
    """From token `first` on, closing the gaps in the spelling."""
    state, spelling, tokens = message.state[0], message.spelling, message.tokens
    kept, gap = first, 0
    for index in range(first, state.tokens):
        key, start, end = (
            tokens[index].hash,
            signed(tokens[index].start),
            signed(tokens[index].end),
        )
        if find(message.stop_slots, message.stop_words, key) >= 0:
            gap += end + 1 - start
            continue
        for position in range(start, end + 1 if gap else start):
            spelling[np.uint64(position - gap)] = spelling[np.uint64(position)]
        _put(message, kept, start - gap, end - gap, key)
        kept += 1
    state.tokens = kept


@inline
def add_ngrams(message: Message, first: int, last: int) -> None:
    tokens = message.tokens
    for extra in range(1, message.state[0].ngrams):
        for index in range(first, last - extra):
            start, end = tokens[np.uint64(index)].start, tokens[np.uint64(index + extra)].end
            add_token(message, signed(start), signed(end), 1.0)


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
        if state.spelling + room * len(message.patterns) + WINDOW > len(spelling):
            return status.SPELLING_FULL

        for pattern in message.patterns:
            if pattern & ~usable:
                continue
            used = state.spelling
            for rank in range(size):
                if pattern >> order[rank] & 1:
                    word = tokens[anchor + order[rank]]
                    copy_text(
                        spelling,
                        used,
                        spelling,
                        signed(word.start),
                        signed(word.end - word.start),
                    )
                    used += word.end - word.start + 3
                    spelling[used - 3] = spelling[used - 1] = ord(" ")
                    spelling[used - 2] = ord("&")
            add_token(message, state.spelling, used - 3, 1.0)
            state.spelling = used - 3
    return status.DONE
