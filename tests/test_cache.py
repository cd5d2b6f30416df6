"""The cache that is bounded by bytes."""

from checkrein.cache import Cache


def hits(cache, keys, rounds):
    found = 0
    for key in list(keys) * rounds:
        if cache.get(key) is None:
            cache.put(key, key, 800)
        else:
            found += 1
    return found / (len(keys) * rounds)


def test_keys_that_take_turns_still_hit_when_a_few_too_many_are_in_use():
    # A cache that drops the least recently used entry would never hit here.
    assert hits(Cache(1_000_000), range(1_100), 20) > 0.7


def test_it_holds_no_more_than_its_bytes_and_forgets_what_is_discarded():
    cache = Cache(100_000)
    hits(cache, range(1_000), 1)
    kept = [key for key in range(1_000) if cache.get(key) is not None]
    assert len(kept) == 100
    for key in kept[::2]:
        cache.discard(key)
    assert [key for key in kept if cache.get(key) == key] == kept[1::2]
