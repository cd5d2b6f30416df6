"""Finds a model in the price lists.

The first of these that has a price wins:
1. The provider's own entry, in LiteLLM's map and then in `genai-prices`.
2. The maker's own entry, in the same two lists. It is provisional unless the provider is unknown, as a gateway is.
   A gateway's open weights skip this step, since any reseller may serve them, often dearer than their maker.
3. The dearest of the same model's prices at other providers, provisionally.
4. The dearest rates of its family, provisionally.

Only the first step may give a price of zero: that one provider gives a model away says nothing of another.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from checkrein.budget.prices import names, second_list
from checkrein.budget.prices.price import Price, is_priced
from checkrein.budget.prices.price_map import Entry, PriceMap, provider_in
from checkrein.budget.prices.providers import SELF_HOSTED, Provider
from checkrein.budget.prices.rates import has_token_rates

_FREE = {"input_cost_per_token": 0, "output_cost_per_token": 0}
# Providers that the map lists under two names.
_ALSO_LISTED_AS = {"azure": "azure_ai", "azure_ai": "azure", "bedrock_mantle": "bedrock", "codestral": "mistral"}
_LONGEST_NAME = 256


@dataclass(frozen=True)
class Listing:
    """What the lists say of a model."""

    price: Price | None
    entries: Sequence[Entry] = ()
    """Those that tell its limits and features: its own, or else its relatives', the newest first."""


def find_in_map(prices: PriceMap, model: str, provider: Provider) -> Listing | None:
    """Without any guess, and without loading the second list."""
    if len(model) > _LONGEST_NAME:
        return Listing(None)
    if provider.name in SELF_HOSTED:
        return Listing(Price(f"{provider.name}, which is self-hosted", [_FREE]))
    if model.endswith(":free") and provider.name == "openrouter":
        return Listing(Price("OpenRouter's free variant", [_FREE]))
    if provider.name:
        return _listing(prices, _keys_at(prices, model, provider.name, provider.region), allow_zero=True)
    if _may_be_resold(prices, model, provider) and (resold := _dearest_elsewhere(prices, model)):
        return resold
    return _listing(prices, _keys_anywhere(prices, model))


def needs_second_list(model: str, provider: Provider) -> bool:
    """For a model that `find_in_map` didn't find."""
    if _is_own_model(model, provider):
        return False
    return provider.name in second_list.PROVIDERS or names.maker_of(model) in second_list.PROVIDERS


def find(prices: PriceMap, model: str, provider: Provider, *, with_second_list: bool) -> Listing:
    if found := find_in_map(prices, model, provider):
        return found
    with_second_list = with_second_list and needs_second_list(model, provider)
    is_own_model = _is_own_model(model, provider)
    at_maker = None if is_own_model else _listing(prices, _keys_anywhere(prices, model), is_provisional=True)
    family = {} if is_own_model else _family(prices, model, provider.name)
    elsewhere = _elsewhere(prices, model)
    # A model that only the second list has may be an old one, whose successors' limits it doesn't share.
    no_newer = [entry for key, entry in family.items() if names.version_of(key) <= names.version_of(model)]
    related = at_maker.entries if at_maker else elsewhere or no_newer
    if with_second_list and (price := _from_second_list(model, provider.name, is_provisional=False, allow_zero=True)):
        return Listing(price, related)
    if at_maker:
        return at_maker
    name, maker = names.without_vendor(model), names.maker_of(model) or ""
    if with_second_list and (price := _from_second_list(name, maker, is_provisional=bool(provider.name))):
        return Listing(price, related)
    return _dearest_elsewhere(prices, model) or (_borrowed(prices, family) if family else Listing(None))


def unknown_deployment(prices: PriceMap) -> Listing:
    """Stands in for a deployment whose model no reply has named yet.

    The `pro` models are left out: at their rates a small budget would refuse the call that reveals the model.
    """
    keys = [key for key in prices if key.startswith("azure/gpt-") and "-pro" not in key]
    entries = [entry for key in keys if (entry := prices.get(key)).get("mode") == "chat" and has_token_rates(entry)]
    source = "the dearest rates of Azure's GPT models, until a reply names the deployment's model"
    return Listing(Price(source, entries, is_provisional=True))


def _may_be_resold(prices: PriceMap, model: str, provider: Provider) -> bool:
    """Whether an unknown provider may run these open weights itself, and not pass the call on to their maker."""
    if names.names_open_weights(model, prices.providers):
        return not is_priced(prices.get(model))
    # Weights have a version. `qwen-max` and `mistral-large-latest` are names in the maker's own API.
    if "/" in model or model.endswith("-latest") or not (names.publishes_weights(model) and names.version_of(model)):
        return False
    maker = names.maker_of(model)
    # A gateway on the user's own network that is given the maker's exact name is taken to pass it on.
    if provider.is_local and (prices.get(model) or prices.get(f"{maker}/{model}")):
        return False
    return any(provider_in(entry) != maker for entry in _elsewhere(prices, model))


def _is_own_model(model: str, provider: Provider) -> bool:
    """Whether the user seems to run it, so that its maker's prices say nothing."""
    return provider.is_local and not provider.name and names.looks_self_hosted(model)


def _keys_at(prices: PriceMap, model: str, provider: str, region: str = "") -> Iterator[str]:
    for seller in filter(None, (provider, _ALSO_LISTED_AS.get(provider))):
        if model.startswith(f"{seller}/") and prices.get(f"{seller}/{model}"):
            yield f"{seller}/{model}"  # The provider's own name for it begins with the provider.
        plain = model.removeprefix(f"{seller}/").removeprefix("converse/").removeprefix("responses/")
        for name in names.spellings(plain):
            short = [f"{seller}/accounts/fireworks/models/{name}"] if seller == "fireworks_ai" else []
            unprefixed = [f"{seller}/{name.partition('/')[2]}"] if name.startswith("google/") else []
            other_case = [key for key in prices.keys_named(name) if key.lower() == f"{seller}/{name}".lower()]
            for key in (f"{seller}/{region}/{name}", f"{seller}/{name}", name, *short, *unprefixed, *other_case):
                if provider_in(prices.get(key)) == seller:
                    yield key


def _keys_anywhere(prices: PriceMap, model: str) -> Iterator[str]:
    """The entry that the name itself points to, as `groq/…` or `us.anthropic.…` does, and then the maker's."""
    maker = names.maker_of(model)
    if "/" in model or maker is None or names.without_vendor(model) != model.lower():
        yield from names.spellings(model)
    if maker:
        yield from _keys_at(prices, model, maker)
        yield from _keys_at(prices, names.without_vendor(model), maker)
    if maker == "gemini":
        yield from _keys_at(prices, names.without_vendor(model), "vertex_ai")
    if maker is None and "/" in model:
        yield from _keys_anywhere(prices, model.partition("/")[2])


def _listing(
    prices: PriceMap, keys: Iterator[str], *, allow_zero: bool = False, is_provisional: bool = False
) -> Listing | None:
    for key in keys:
        entry = prices.get(key)
        if is_priced(entry):
            sized = {
                other: variant
                for other in prices.keys_named(key)
                if "-x-" in other and provider_in(variant := prices.get(other)) == provider_in(entry)
            }
            price = Price(f"{prices.label}: {key}", [entry], is_provisional=is_provisional, sized=sized)
            # Moderation is free wherever it is served.
            if allow_zero or not price.is_zero or entry.get("mode") == "moderation":
                return Listing(price, [entry])
    return None


def _from_second_list(model: str, seller: str, *, is_provisional: bool, allow_zero: bool = False) -> Price | None:
    name, entries = second_list.find(model, seller) or ("", [])
    if not entries or not all(map(is_priced if allow_zero else _costs_money, entries)):
        return None
    return Price(f"genai-prices: {name}", entries, is_provisional=is_provisional)


def _costs_money(entry: Entry) -> bool:
    return is_priced(entry) and not Price("", [entry]).is_zero


def _elsewhere(prices: PriceMap, model: str) -> list[Entry]:
    # A word such as `auto` or `default` means something else at each provider.
    if names.maker_of(model) is None and not any(map(str.isdigit, names.without_vendor(model))):
        return []
    return [entry for key in prices.keys_named(model) if _costs_money(entry := prices.get(key))]


def _dearest_elsewhere(prices: PriceMap, model: str) -> Listing | None:
    entries, source = _elsewhere(prices, model), f"the dearest of its prices at other providers in {prices.label}"
    return Listing(Price(source, entries, is_provisional=True), entries) if entries else None


def _family(prices: PriceMap, model: str, provider: str) -> dict[str, Entry]:
    """The closest relatives at this provider and at the maker; anywhere, if the maker sells none. Newest first."""
    brand, maker = names.brand_of(model), names.maker_of(model)
    if not brand or (maker is None and not provider):
        return {}
    keys = [key for key in prices if brand in key.lower() and names.brand_of(key) == brand and "-x-" not in key]
    entries = {
        key: entry
        for key in keys
        if key.startswith("ft:") == model.startswith("ft:")
        and (maker == "" or provider_in(prices.get(key)) in (provider, maker))
        and _costs_money(entry := prices.get(key))
    }
    return {key: entries[key] for key in sorted(names.closest_relatives(model, entries), key=names.version_of)[::-1]}


def _borrowed(prices: PriceMap, family: dict[str, Entry]) -> Listing:
    named = ", ".join([*family][:3]) + (f" and {len(family) - 3} more" if len(family) > 3 else "")
    entries = [*family.values()]
    return Listing(
        Price(f"the dearest rates of its family in {prices.label}: {named}", entries, is_provisional=True), entries
    )
