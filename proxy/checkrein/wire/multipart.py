"""Finds the parts of a `multipart/form-data` body by their place, so that one can be replaced and the rest kept."""

from email.message import Message
from email.parser import BytesHeaderParser
from email.utils import collapse_rfc2231_value

from msgspec import Struct

from checkrein.errors import bad_request

_MOST_PARTS = 1_000
_LONGEST_HEADERS = 8_192


class FormPart(Struct, frozen=True):
    """One field or file of a form, whose content is `body[start:end]`."""

    name: str
    filename: str | None
    mime: str
    start: int
    end: int


def form_parts(body: bytes, content_type: str) -> list[FormPart]:
    """Raises a 400 for a body that can't be read, since what it asks for could not be metered."""
    header = Message()
    header["content-type"] = content_type
    boundary = header.get_boundary()
    if not boundary:
        raise bad_request("The Content-Type of a multipart body must name its boundary.", "invalid_multipart")
    delimiter = b"\r\n--" + boundary.encode(errors="replace")
    at = -2 if body.startswith(delimiter[2:]) else body.find(delimiter)
    parts: list[FormPart] = []
    while at != -1 and len(parts) <= _MOST_PARTS:
        at += len(delimiter)
        if body.startswith(b"--", at):
            return parts
        headers_end = body.find(b"\r\n\r\n", at, at + _LONGEST_HEADERS)
        if headers_end < 0:
            break
        headers = BytesHeaderParser().parsebytes(body[at:headers_end].lstrip())
        name = collapse_rfc2231_value(headers.get_param("name", "", "content-disposition"))
        at = body.find(delimiter, headers_end + 2)
        start = headers_end + 4
        mime = headers.get_content_type() if "content-type" in headers else ""
        parts.append(FormPart(name=name, filename=headers.get_filename(), mime=mime, start=start, end=max(at, start)))
    raise bad_request(
        f"The multipart body is malformed, cut short, or has more than {_MOST_PARTS:,} parts.", "invalid_multipart"
    )
