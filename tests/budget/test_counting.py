import pytest

from checkrein import count_tokens
from checkrein.budget.calibration import Calibration
from checkrein.budget.prices.registry import ModelRegistry
from checkrein.budget.prices.settings import PriceSettings
from checkrein.store.money import to_usd
from checkrein.tokens.count import load_vocabulary
from checkrein.wire.usage import Usage


def usd(model, usage, tier="", **own):
    return to_usd(ModelRegistry(own).model_info(model, tier).price.cost(usage))


def test_counting_in_slices_gives_the_count_of_the_whole():
    text = "".join(f"    def method_{n}(self):\n        return the value {n * 7919}, naïvely\n\n" for n in range(3_000))
    assert count_tokens(text) == len(load_vocabulary().encode_ordinary(text))


def test_each_kind_of_token_has_its_published_price():
    usage = Usage(input=1_000, cache_read=2_000, cache_write=3_000, output=400, long_cache_write=1_000)
    expected = (1_000 * 3 + 2_000 * 0.3 + 2_000 * 3.75 + 1_000 * 6 + 400 * 15) / 1e6
    assert usd("claude-sonnet-4-5", usage) == usd("anthropic/claude-sonnet-4-5", usage) == pytest.approx(expected)


def test_a_long_context_and_a_faster_tier_cost_more():
    assert usd("gemini-2.5-pro", Usage(input=200_000)) == pytest.approx(0.25)
    assert usd("gemini-2.5-pro", Usage(input=300_000)) == pytest.approx(0.75)
    assert usd("gpt-5", Usage(output=1_000_000), "priority") == 2 * usd("gpt-5", Usage(output=1_000_000)) == 20


def test_a_name_wins_over_a_glob_and_both_over_the_map():
    own = {
        "gpt-*": PriceSettings(input=1, output=1, cache_read=None, cache_write=None),
        "gpt-5": PriceSettings(input=2, output=2, cache_read=None, cache_write=None),
    }
    assert [usd(model, Usage(cache_read=10**6), **own) for model in ("gpt-4o", "gpt-5")] == [1, 2]


@pytest.mark.parametrize("model", ["", "sample_spec", "unheard-of", "dall-e-3"])
def test_a_missing_price_is_not_free(model):
    assert ModelRegistry({}).model_info(model).price is None


def test_estimates_learn_a_templates_overhead_apart_from_a_tokenizers_ratio():
    calibration = Calibration()
    calibration.learn("m", 10, 35)
    assert calibration.whole("m", 10_000) == 10_025
    calibration.learn("m", 1_000, 1_525)
    assert (calibration.whole("m", 10_000), calibration.whole("other", 10_000)) == (15_025, 10_000)
