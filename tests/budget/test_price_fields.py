"""A new price in the installed map, or a new count in an SDK's usage, must be used or ruled out here."""

import re
import typing

import pydantic
from anthropic.types import MessageDeltaUsage
from anthropic.types import Usage as MessageUsage
from anthropic.types.beta import BetaUsage
from openai.types import CompletionUsage
from openai.types.responses import ResponseUsage

from checkrein.budget.prices.fees import FEE_FIELDS
from checkrein.budget.prices.price_map import load_price_map
from checkrein.budget.prices.rates import TIERS, TOKEN_FIELDS
from checkrein.wire.messages.usage import bill_of
from checkrein.wire.openai_usage import openai_bill

ADJUSTMENTS = {
    *("tiered_pricing", "off_peak_pricing", "scheduled_pricing", "fedramp_uplift_multiplier"),
    *("regional_endpoint_uplift_multiplier", "regional_processing_uplift_multiplier_(us|eu)"),
}
IRRELEVANT_PRICES = {
    r".*_decisions": "the decisions route is not metered",
    r"(ocr|annotation)_cost_per_(page|credit)(_batches)?": "OCR routes are not metered",
    r"output_cost_per_(video(_clip|_per_second)?|second_(\d+p|\dk))": "video routes are not metered",
    r"output_cost_per_(billable_unit|image_(0\.5K|512|1024|1536))": "only for fal's own routes",
    r"input_cost_per_video_per_second.*": "for live sessions and embeddings of video",
    r"input_cost_per_text_message|cache_creation_input_audio_token_cost": "for realtime sessions",
    r"(input|output)_cost_per_(character|image|audio_per_second)_above_128k_tokens": "zero in every entry",
    r"(input|output)_dbu_cost_per_token": "the same price in Databricks' own unit",
    r"explicit_cache_read_input_token_cost": "lower than the usual cache read, and usage doesn't tell them apart",
    r"guardrail_cost_per_unit": "for a route of its own",
    r"search_free_requests": "an allowance for the whole account, which the proxy can't see",
}
IRRELEVANT_USAGE = {
    r".*text_tokens": "what is left after the other kinds",
    r".*(accepted|rejected)_prediction_tokens": "part of the output, at its price",
    r".*(ttl_30m_tokens|ephemeral_5m_input_tokens)": "what is left of a cache write after the long ones",
    r"fallback_credit\..*": "the counts are already those after the credit",
}


def unaccounted(names):
    used = "|".join(field for fields in TOKEN_FIELDS.values() for field in fields)
    known = [rf"({used})(_above_\d+k_tokens)?(_({'|'.join(TIERS)}))?", *FEE_FIELDS, *ADJUSTMENTS, *IRRELEVANT_PRICES]
    prices = [name for name in names if re.search("cost|pric|multiplier|uplift|billing|fee|free|discount", name)]
    return sorted(name for name in prices if not any(re.fullmatch(pattern, name) for pattern in known))


def test_every_price_field_of_the_map_is_used_or_ruled_out():
    prices = load_price_map()
    names = {name for key in prices for name in prices.get(key)}
    new = ["input_cost_per_smell", "input_cost_per_token_warp"]
    assert unaccounted(names | set(new)) == new


def leaves(annotation, path=()):
    """The path to each plain field. `0` stands for an element of a list."""
    if isinstance(annotation, type) and issubclass(annotation, pydantic.BaseModel):
        return {
            leaf for name, field in annotation.model_fields.items() for leaf in leaves(field.annotation, (*path, name))
        }
    inner_path = (*path, 0) if typing.get_origin(annotation) is list else path
    inner = {leaf for argument in typing.get_args(annotation) for leaf in leaves(argument, inner_path)}
    return {leaf for leaf in inner if leaf[0] != path} or {
        (path, annotation is int or int in typing.get_args(annotation))
    }


def with_value(usage, path, value):
    if not path:
        return value
    if path[0] == 0:
        return [with_value({"input_tokens": 1, "speed": "fast"}, path[1:], value)]
    return {**usage, path[0]: with_value(usage.get(path[0], {}), path[1:], value)}


def test_every_usage_field_of_the_sdks_changes_the_bill_or_is_ruled_out():
    anthropic = {"input_tokens": 100, "output_tokens": 100, "speed": "fast"}
    ignored = set()
    for sdk_type, read, usage in [
        (CompletionUsage, openai_bill, {"prompt_tokens": 900, "completion_tokens": 50}),
        (ResponseUsage, openai_bill, {"input_tokens": 900, "output_tokens": 50}),
        *((sdk_type, bill_of, anthropic) for sdk_type in (MessageUsage, MessageDeltaUsage, BetaUsage)),
    ]:
        for path, is_count in leaves(sdk_type):
            values = (7, 1_000) if is_count else ("advisor_message", "other")
            one, other = (read(with_value(usage, path, value)) for value in values)
            # A count that is only caught as an unknown kind is charged by a guess.
            if one == other or any(part.unknown_input or part.unknown_output for part in one):
                ignored.add(".".join(map(str, path)))
    assert [name for name in ignored if not any(re.fullmatch(pattern, name) for pattern in IRRELEVANT_USAGE)] == []
    assert all(any(re.fullmatch(pattern, name) for name in ignored) for pattern in IRRELEVANT_USAGE)
