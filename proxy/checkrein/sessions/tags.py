"""Tags, by which a session's spend is reported."""

from collections.abc import Mapping
from urllib.parse import unquote

from checkrein.errors import bad_request

HEADER = "x-checkrein-tags"
MAX_TAGS = 16
MAX_TAG_NAME = 64
MAX_TAG_VALUE = 200


def read_tags(headers: Mapping[str, str], configured: Mapping[str, str]) -> Mapping[str, str]:
    """The header is `name=value,name=value`, and a comma in a value is `%2C`. The configuration's tags win."""
    header = headers.get(HEADER)
    if not header:
        return configured
    tags = {}
    for pair in filter(str.strip, header.split(",")):
        name, equals, value = (unquote(part.strip()) for part in pair.partition("="))
        if not (equals and name and name.isprintable() and value.isprintable()) or "," in name or "=" in name:
            raise bad_request(f"Write {HEADER} like project=shop,branch=main, in printable text.", "invalid_tags")
        if len(name) > MAX_TAG_NAME or len(value) > MAX_TAG_VALUE:
            message = f"A tag's name can have {MAX_TAG_NAME} characters, and its value {MAX_TAG_VALUE}."
            raise bad_request(message, "invalid_tags")
        tags[name] = value
    if len(tags) > MAX_TAGS:
        raise bad_request(f"A session can have at most {MAX_TAGS} tags.", "invalid_tags")
    return {**tags, **configured}
