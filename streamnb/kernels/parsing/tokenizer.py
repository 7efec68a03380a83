"""Text becomes tokens: words, then adjacent runs of them, then combinations."""

from streamnb.kernels.parsing import characters
from streamnb.kernels.parsing.characters import QUOTE, WINDOW, Characters, copy_text, low_bits
from streamnb.kernels.parsing.features import AHEAD, Features, lacks_room
from streamnb.kernels.runtime import machine, status
from streamnb.kernels.runtime.compiler import Bytes, inline
from streamnb.kernels.runtime.hashing import find, hash_bytes, hash_short, hash_words, seed_for
from streamnb.kernels.runtime.machine import bytes_between, signed, trailing_zeros, unsigned

MAX_WORD_BYTES = 128
_HASH_DIGITS = 16
_WORD_BYTES = tuple(tuple(ends) for ends in (b"az", b"AZ", b"09", b"__"))


@inline
def shorten(spelling: Bytes, start: int, end: int) -> int:
    """Cut an overlong word down to its beginning and a hash of the whole. Return its end."""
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
def _put(features: Features, index: int, start: int, end: int, key: int) -> None:
    token = features.tokens[unsigned(index)]
    token.hash, token.start, token.end, token.value = key, start, end, 1.0


@inline
def add_token(features: Features, start: int, end: int, value: float) -> None:
    state = features.state[0]
    _put(features, state.tokens, start, end, hash_bytes(features.spelling, start, end))
    features.tokens[unsigned(state.tokens)].value = value
    state.tokens += 1


@inline
def add_word(features: Features, start: int, word: int, size: int) -> None:
    """Make a token of the first bytes of a machine word."""
    state = features.state[0]
    machine.store_word(features.spelling, start, word)
    _put(features, state.tokens, start, start + size, hash_short(word, size))
    state.tokens += 1


@inline
def put_ascii(features: Features, index: int, used: int, data: Bytes, start: int, size: int) -> int:
    """Make a token of a short ASCII word, in lower case. Return where the next may be spelled."""
    spelling, key, offset = features.spelling, seed_for(size), 0
    while True:
        low, high = machine.copy_lower_case(spelling, used + offset, data, start + offset)
        key = hash_words(key, low, high, size - offset)
        offset += 16
        if offset >= size:
            break
    spelling[unsigned(used + size)] = ord(" ")
    _put(features, index, used, used + size, key)
    return used + size + 1


@inline
def _most_tokens(features: Features) -> int:
    """Return the count of tokens at which splitting stops, leaving room for one more window."""
    return len(features.tokens) - 3 * AHEAD - WINDOW


@inline
def _split_ascii(features: Features, data: Bytes, at: int, end: int) -> int:
    """Take words a window at a time, while they are plain ASCII. Return where it got to."""
    state = features.state[0]
    count, used, keeps_signs = state.tokens, state.spelling, -signed(state.keeps_punctuation != 0)
    while at < end and count < _most_tokens(features):
        unusual = bytes_between(data, at, 0x80, 0xFF) | bytes_between(data, at, QUOTE, QUOTE)
        size = min(trailing_zeros(unusual), end - at)
        letters = 0
        for low, high in _WORD_BYTES:
            letters |= bytes_between(data, at, low, high)
        if size < end - at:  # The last word may go on, so it is left for next time.
            size = WINDOW - machine.leading_zeros(~letters & low_bits(size))
            if not size:
                break
        letters &= low_bits(size)
        signs = bytes_between(data, at, 0x21, 0x7E) & ~letters & low_bits(size) & keeps_signs
        firsts = letters & ~(letters << 1) | signs
        lasts = letters & ~(letters >> 1 & low_bits(WINDOW - 1)) | signs
        while firsts:
            first = trailing_zeros(firsts)
            used = put_ascii(
                features, count, used, data, at + first, trailing_zeros(lasts) + 1 - first
            )
            count += 1
            firsts &= firsts - 1
            lasts &= lasts - 1
        at += size
    state.tokens, state.spelling = count, used
    return at


@inline
def _split_han(features: Features, data: Bytes, at: int, end: int) -> int:
    """Take common Han characters, each a word of three bytes. Return where it got to."""
    state = features.state[0]
    count, used = state.tokens, state.spelling
    while (
        at < end
        and count < _most_tokens(features)
        and characters.begins_common_han(machine.load_word(data, at))
    ):
        word = machine.load_word(data, at) & 0xFFFFFF
        machine.store_word(features.spelling, used, word | ord(" ") << 24)
        _put(features, count, used, used + 3, hash_short(word, 3))
        count += 1
        used += 4
        at += 3
    state.tokens, state.spelling = count, used
    return at


@inline
def _end_word(features: Features, used: int) -> int:
    """Note what has been spelled since the last word, if anything. It is hashed later."""
    state = features.state[0]
    if used > state.spelling:
        end = shorten(features.spelling, state.spelling, used)
        features.spelling[unsigned(end)] = ord(" ")
        _put(features, state.tokens, state.spelling, end, 0)
        state.tokens += 1
        state.spelling = end + 1
    return int(state.spelling)


@inline
def _split_any(
    features: Features, table: Characters, data: Bytes, at: int, end: int, rewritten: bool
) -> int:
    """Take words a character at a time, up to a space or common Han. Return where it got to."""
    state, spelling = features.state[0], features.spelling
    first, used = state.tokens, state.spelling
    while at < end and not characters.begins_common_han(machine.load_word(data, at)):
        if state.tokens >= _most_tokens(features):
            break
        code, at = signed(data[unsigned(at)]), at + 1
        if code == ord(" "):
            break
        if code == QUOTE and rewritten:
            used, size = _end_word(features, used), 0
            while not bytes_between(data, at + size, QUOTE, QUOTE):
                size += WINDOW
            size += trailing_zeros(bytes_between(data, at + size, QUOTE, QUOTE))
            copy_text(spelling, used, data, at, size)
            used, at = _end_word(features, used + size), at + size + 1
            continue
        if code >= 0x80:
            code, at = characters.decode(data, at - 1)
        entry = code if rewritten else table[unsigned(code)]
        code = entry & characters.FOLDED_MASK
        role = table[unsigned(code)] >> characters.ROLE_SHIFT & 3
        if role == characters.LETTER:
            used = characters.encode(code, spelling, used)
        else:
            used = _end_word(features, used)
            is_kept_sign = role == characters.PUNCTUATION and state.keeps_punctuation
            if role == characters.HAN or is_kept_sign:
                for _ in range(1 + (entry >> characters.REPEATS_SHIFT)):
                    used = _end_word(features, characters.encode(code, spelling, used))
    _end_word(features, used)
    for index in range(first, state.tokens):  # By now the bytes are quick to read back.
        token = features.tokens[unsigned(index)]
        token.hash = hash_bytes(spelling, signed(token.start), signed(token.end))
    return at


@inline
def split_words(
    features: Features, table: Characters, data: Bytes, at: int, end: int, rewritten: bool
) -> int:
    """Append each word of `data[at:end]` as a token, spelled with one space after it."""
    while at < end:
        if features.state[0].tokens >= _most_tokens(features):
            return status.TOKENS_FULL
        if data[unsigned(at)] < 0x80:
            at = _split_ascii(features, data, at, end)
        at = _split_han(features, data, at, end)
        if at < end:
            at = _split_any(features, table, data, at, end, rewritten)
    return status.DONE


@inline
def drop_stop_words(features: Features, first: int) -> None:
    """Drop the stop words from token `first` on, closing the gaps in the spelling."""
    state, spelling, tokens = features.state[0], features.spelling, features.tokens
    kept, gap = first, 0
    for index in range(first, state.tokens):
        token = tokens[index]
        key, start, end = token.hash, signed(token.start), signed(token.end)
        if find(features.stop_slots, features.stop_words, key) >= 0:
            gap += end + 1 - start
            continue
        for position in range(start, end + 1 if gap else start):
            spelling[unsigned(position - gap)] = spelling[unsigned(position)]
        _put(features, kept, start - gap, end - gap, key)
        kept += 1
    state.tokens = kept
    state.spelling -= gap


@inline
def add_ngrams(features: Features, first: int, last: int) -> None:
    state, tokens, count = features.state[0], features.tokens, last
    for extra in range(1, state.ngrams):
        for index in range(first, last - extra):
            start = signed(tokens[unsigned(index)].start)
            end = signed(tokens[unsigned(index + extra)].end)
            _put(features, count, start, end, hash_bytes(features.spelling, start, end))
            count += 1
    state.tokens = count


@inline
def _precedes(features: Features, left: int, right: int) -> bool:
    a, b = features.tokens[left], features.tokens[right]
    for offset in range(min(a.end - a.start, b.end - b.start)):
        x, y = features.spelling[a.start + offset], features.spelling[b.start + offset]
        if x != y:
            return bool(x < y)
    return bool(a.end - a.start < b.end - b.start)


@inline
def add_combinations(features: Features, first: int, last: int) -> int:
    """Join each word with sets of different words in the window after it, in byte order."""
    state, tokens, spelling = features.state[0], features.tokens, features.spelling
    order = features.order
    for anchor in range(first, last - 1):
        usable = size = length = 0
        for offset in range(min(len(order), last - anchor)):
            repeated = False
            for rank in range(size):
                repeated |= tokens[anchor + order[rank]].hash == tokens[anchor + offset].hash
            if not repeated:
                rank = size
                while rank and _precedes(features, anchor + offset, anchor + order[rank - 1]):
                    order[rank] = order[rank - 1]
                    rank -= 1
                order[rank] = offset
                usable |= 1 << offset
                size += 1
                length += tokens[anchor + offset].end - tokens[anchor + offset].start + 3
        outcome = lacks_room(features, 0, len(features.patterns), length * len(features.patterns))
        if outcome:
            return outcome

        for pattern in features.patterns:
            if pattern & ~usable:
                continue
            used = state.spelling
            for rank in range(size):
                if pattern >> order[rank] & 1:
                    word = tokens[anchor + order[rank]]
                    start, length = signed(word.start), signed(word.end - word.start)
                    copy_text(spelling, used, spelling, start, length)
                    used += length + 3
                    spelling[used - 3] = spelling[used - 1] = ord(" ")
                    spelling[used - 2] = ord("&")
            add_token(features, state.spelling, used - 3, 1.0)
            state.spelling = used - 3
    return status.DONE
