"""The requests and replies of the routes that are not model calls: their model, and what they use."""

from collections.abc import Mapping
from urllib.parse import quote, unquote

from msgspec.structs import replace

from checkrein.wire.api import Api
from checkrein.wire.media import Media, media_from_bytes, mime_of_name
from checkrein.wire.multipart import form_parts
from checkrein.wire.openai_usage import openai_bill
from checkrein.wire.other_estimates import ESTIMATORS, Inputs
from checkrein.wire.paths import MeteredRoute, metered_route, model_in_path
from checkrein.wire.rawjson import (
    Json,
    as_count,
    as_name,
    as_object,
    as_objects,
    dumps,
    join_members,
    loads_object,
    members,
)
from checkrein.wire.usage import Usage

_LONGEST_NAME = 500


class OtherRequest:
    """A request to any other route, in JSON or as a form. `path` and `body` are what to send, with aliases resolved.

    Reading a large one takes time, since its files are sized.
    """

    def __init__(self, body: bytes, aliases: Mapping[str, str], path: str = "", content_type: str = "") -> None:
        self.route = metered_route(path)
        is_form = self.route is not None and content_type.lower().startswith("multipart/form-data")
        parts = form_parts(body, content_type) if is_form else []
        values: Json = {}
        files: list[Media] = []
        if not is_form and body[:1_024].removeprefix(b"\xef\xbb\xbf").lstrip()[:1] == b"{":
            values = loads_object(body) or {}
        for part in parts:
            content = body[part.start : part.end]
            if part.filename is None and part.name != "file":
                values[part.name] = content.decode(errors="replace")
            else:
                files.append(media_from_bytes(mime_of_name(part.filename or "") or part.mime, content))
        in_path, in_body = model_in_path(path), as_name(values.get("model"))
        self.asked_for = (unquote(in_path) or in_body)[:_LONGEST_NAME]
        self.model = aliases.get(self.asked_for, self.asked_for) or None
        self.path, self.body = path, body
        if self.model and self.asked_for in aliases:
            if in_path:
                before, _, after = path.rpartition(f"s/{in_path}")
                self.path = f"{before}s/{quote(self.model, safe='')}{after}"
            if is_form:
                for part in reversed([part for part in parts if part.name == "model"]):
                    self.body = self.body[: part.start] + self.model.encode() + self.body[part.end :]
            elif values:
                self.body = self._with_model(values, self.model)
        self._inputs = Inputs(self.model or "", values, tuple(files))
        self.output_limit = as_count(values.get("max_tokens")) or 16

    def _with_model(self, values: Json, model: str) -> bytes:
        fields, is_gemini = members(self.body), self.route is MeteredRoute.GEMINI_EMBEDDING
        name = f"models/{model}" if is_gemini else model
        if "model" in fields:
            fields["model"] = dumps(name)
        if is_gemini and "requests" in fields:
            fields["requests"] = dumps([{**each, "model": name} for each in as_objects(values["requests"])])
        return join_members(fields)

    def inputs(self) -> tuple[list[str], int]:
        """The texts of its input, and how many tokens it gives as numbers."""
        return self._inputs.texts("input", "prompt", "instructions")

    def most_usage(self) -> tuple[Usage, ...]:
        """What to reserve. Empty for a route that is not metered."""
        return ESTIMATORS[self.route](self._inputs, True) if self.route else ()

    def likely_usage(self) -> tuple[Usage, ...]:
        """What to charge for a reply that reports nothing. It is exact where it equals `most_usage`."""
        return ESTIMATORS[self.route](self._inputs, False) if self.route else ()

    def reported_usage(self, raw: bytes, earlier: tuple[Usage, ...] = ()) -> tuple[Usage, ...]:
        """The usage in a whole reply, or empty. For a stream, pass each event's data and the result so far."""
        if raw[:1_024].lstrip()[:1] != b"{" or not (body := loads_object(raw)):
            return earlier
        usage = as_object(body.get("usage") or as_object(body.get("x_groq")).get("usage"))
        bill = openai_bill(usage, body)
        match self.route:
            case MeteredRoute.IMAGE:
                made = self._images(body, bill)
                # Each image of a stream ends with an event of its own.
                return (*earlier, *made)
            case MeteredRoute.SPEECH if bill:
                bill = (replace(bill[0], audio_output=bill[0].output, characters=self.likely_usage()[0].characters),)
            case MeteredRoute.TRANSCRIPTION:
                bill = self._transcription(body, usage, bill)
            case MeteredRoute.GEMINI_EMBEDDING:
                tokens = as_count(as_object(body.get("usageMetadata")).get("promptTokenCount"))
                bill = (Usage(input=tokens),) if tokens else ()
        return bill or earlier

    def _images(self, body: Json, bill: tuple[Usage, ...]) -> tuple[Usage, ...]:
        count = len(as_objects(body.get("data"))) or int(as_name(body.get("type")).endswith(".completed"))
        if not (count or bill):
            return ()
        asked = self.likely_usage()[0]
        # With no usage in the reply, a model that is billed by the token is charged the estimate for what it made.
        output = asked.output * count // asked.images
        used = bill[0] if bill else replace(asked, output=output, image_output=output)
        has_breakdown = "output_tokens_details" in as_object(body.get("usage"))
        images = replace(
            used,
            image_output=used.image_output if has_breakdown else used.output,
            images=count,
            image_size=as_name(body.get("size"))[:_LONGEST_NAME] or asked.image_size,
            image_quality=as_name(body.get("quality"))[:_LONGEST_NAME] or asked.image_quality,
        )
        drawing = as_object(body.get("svg_usage"))
        return (images, *(replace(part, model=as_name(drawing.get("model"))) for part in openai_bill(drawing)))

    def _transcription(self, body: Json, usage: Json, bill: tuple[Usage, ...]) -> tuple[Usage, ...]:
        seconds = usage.get("seconds") or usage.get("prompt_audio_seconds")
        if not seconds and body.get("type") is None:  # An event's `duration` would be that of one segment.
            seconds = body.get("duration")
        seconds = float(seconds) if isinstance(seconds, int | float) and 0 < seconds < 1e9 else 0
        if not bill:
            return (Usage(seconds=seconds),) if seconds else ()
        audio = bill[0].audio_input or bill[0].input
        return (replace(bill[0], audio_input=audio, seconds=seconds or self.likely_usage()[0].seconds),)


def reported_usage(api: Api, raw: bytes) -> tuple[Usage, ...]:
    """The usage in a reply of any route, such as a background response that is fetched."""
    body = (loads_object(raw) if b'"usage"' in raw else None) or {}
    body = as_object(body.get("response")) or body
    return () if body.get("status") in ("queued", "in_progress") else api.bill(as_object(body.get("usage")))
