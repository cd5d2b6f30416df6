"""Files are found wherever they are, sized from their bytes, and counted by each provider's rule."""

import base64
import random

import pytest

from checkrein.budget.media import MediaTokens, media_tokens
from checkrein.wire import APIS
from checkrein.wire.media import Media, media_from_base64, media_from_bytes, media_from_reference
from checkrein.wire.pdf import Allowance, read_pdf
from tests.support.billing import words
from tests.support.files import b64, data_url, image, pdf, wav
from tests.support.model import Turn

PNG, PDF, WAV = image(640, 480), pdf(["word " * 99 + "word"] * 3), wav(2)
NOISE = b64(random.Random(1).randbytes(45_000))
PICTURE = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": b64(PNG)}}
DOCUMENT = {"type": "document", "source": {"type": "base64", "media_type": "application/pdf", "data": b64(PDF)}}
PNG_URL, PDF_URL = data_url("image/png", PNG), data_url("application/pdf", PDF)
SIZED_PNG = Media("image", len(PNG), pixels=(640, 480))
SIZED_PDF = Media("document", len(PDF), pages=3, text_tokens=300, most_text_tokens=300)
SIZED_WAV = Media("audio", len(WAV), seconds=2)


def user(*parts):
    return {"role": "user", "content": list(parts)}


def assistant(*parts):
    return {"role": "assistant", "content": list(parts)}


FETCHED = {"type": "web_fetch_result", "url": "https://example.org/a.pdf", "content": DOCUMENT}
SCREEN = {"type": "computer_screenshot", "image_url": PNG_URL}
PLACES = [
    ("chat", user({"type": "image_url", "image_url": {"url": PNG_URL}}), SIZED_PNG),
    ("chat", user({"type": "file", "file": {"filename": "a.pdf", "file_data": PDF_URL}}), SIZED_PDF),
    ("chat", user({"type": "input_audio", "input_audio": {"data": b64(WAV), "format": "wav"}}), SIZED_WAV),
    ("chat", {"role": "tool", "content": [{"type": "image_url", "image_url": PNG_URL}]}, SIZED_PNG),
    ("chat", {"role": "assistant", "images": [{"type": "image_url", "image_url": {"url": PNG_URL}}]}, SIZED_PNG),
    ("chat", {"role": "assistant", "audio": {"id": "audio_1"}}, Media("audio")),
    ("chat", user({"type": "hologram", "layers": [{"bytes": b64(WAV)}]}), SIZED_WAV),
    ("chat", user({"type": "hologram", "src": PDF_URL}), SIZED_PDF),
    ("chat", user({"type": "image_url", "image_url": {"url": "https://example.org/a"}}), Media("image")),
    ("chat", user({"type": "video_url", "video_url": {"url": "https://example.org/a"}}), Media("video")),
    ("messages", user(PICTURE), SIZED_PNG),
    ("messages", user({"type": "tool_result", "tool_use_id": "t", "content": [DOCUMENT]}), SIZED_PDF),
    ("messages", assistant({"type": "web_fetch_tool_result", "content": FETCHED}), SIZED_PDF),
    ("messages", user({"type": "document", "source": {"type": "content", "content": [PICTURE]}}), SIZED_PNG),
    ("messages", user({"type": "document", "source": {"type": "file", "file_id": "file_1"}}), Media("document")),
    ("responses", user({"type": "input_file", "file_data": b64(PDF)}), SIZED_PDF),
    ("responses", user({"type": "input_file", "file_url": "https://example.org/a.png?b=c"}), Media("image")),
    ("responses", user({"type": "input_image", "file_id": "file-1", "detail": "low"}), Media("image", detail="low")),
    ("responses", {"type": "computer_call_output", "call_id": "c", "output": SCREEN}, SIZED_PNG),
    (
        "responses",
        {"type": "function_call_output", "output": [{"type": "input_image", "image_url": PNG_URL}]},
        SIZED_PNG,
    ),
    ("responses", {"type": "image_generation_call", "id": "ig_1", "result": b64(PNG)}, SIZED_PNG),
]


@pytest.mark.parametrize(("api", "item", "expected"), PLACES)
def test_a_file_is_sized_wherever_it_is_and_never_counted_as_text(api, item, expected):
    [part] = APIS[api].parts(item)
    assert (part.media, part.text) == ((expected,), "")
    assert part.opaque_tokens < 20


@pytest.mark.parametrize(
    ("api", "item"),
    [
        ("responses", {"type": "reasoning", "summary": [], "encrypted_content": NOISE}),
        ("responses", {"type": "compaction", "encrypted_content": NOISE}),
        ("messages", assistant({"type": "redacted_thinking", "data": NOISE})),
        ("messages", assistant({"type": "thinking", "thinking": "", "signature": NOISE})),
        ("messages", assistant({"type": "web_search_tool_result", "content": [{"encrypted_content": NOISE}]})),
    ],
)
def test_encrypted_content_counts_as_the_text_that_it_could_hold(api, item):
    [part] = APIS[api].parts(item)
    assert part.media == ()
    assert 45_000 / 6 < part.opaque_tokens <= 45_000 / 4


def test_a_document_of_plain_text_counts_as_its_text():
    text = "word" + " word" * 999
    [part] = APIS["messages"].parts(user({"type": "document", "source": {"type": "text", "data": text}}))
    assert (part.media, part.opaque_tokens) == ((), pytest.approx(1_000, abs=10))
    for model in ("gpt-4o", "gemini-2.5-pro"):
        assert media_tokens([media_from_base64("text/plain", b64(text.encode()))], model) == MediaTokens(1_000, 1_000)


def test_images_of_one_size_have_different_digests():
    urls = [data_url("image/png", image(64, 64, shade=shade)) for shade in (0, 255)]
    first, second = (APIS["responses"].parts(user({"type": "input_image", "image_url": url}))[0] for url in urls)
    assert first.opaque_digest != second.opaque_digest


@pytest.mark.parametrize("kind", ["PNG", "JPEG", "GIF", "WEBP"])
def test_an_image_is_read_in_either_alphabet_and_under_a_wrong_type(kind):
    raw = image(300, 200, kind)
    for data in (base64.urlsafe_b64encode(raw).rstrip(b"="), base64.encodebytes(raw)):
        assert media_from_base64("application/pdf", data.decode()) == Media("image", len(raw), pixels=(300, 200))


@pytest.mark.parametrize("mime", ["image/png", "application/pdf", "audio/wav", "video/mp4", ""])
@pytest.mark.parametrize("data", ["", "A", "é\ud800", NOISE, b64(PNG[:12]), b64(PDF[:200]), b64(WAV[:20])], ids=len)
def test_a_damaged_file_has_an_unknown_size(mime, data):
    file = media_from_base64(mime, data)
    assert (file.pixels, file.pages, file.seconds) == (None, None, None)


def test_a_sound_whose_header_was_never_finished_is_bounded_by_its_bytes():
    likely, cautious = media_from_bytes("audio/wav", WAV[:40] + bytes(4) + WAV[44:]).duration()
    assert 0 < likely <= cautious and cautious >= 2


@pytest.mark.parametrize("stream", [b" " * 20_000_000, b"q Q " * 400_000], ids=["inflates", "endless"])
def test_a_pdf_that_is_too_costly_to_read_keeps_its_page_count(stream):
    file = media_from_bytes("application/pdf", pdf([stream, "word"]))
    assert (file.pages, file.text_tokens) == (2, None)


def test_text_is_not_read_once_earlier_files_have_used_up_the_allowance():
    allowance = Allowance(1e-6, share=0)
    assert read_pdf(PDF, allowance) == (3, 300, 300)
    assert read_pdf(PDF, allowance)[1:] == (None, None)


def test_one_full_page_among_empty_ones_is_within_the_cautious_figure():
    file = media_from_bytes("application/pdf", pdf(["word " * 2_000, *["word"] * 59]))
    assert file.pages == 60
    assert file.text_tokens < 2_059 <= file.most_text_tokens


@pytest.mark.parametrize(
    ("model", "pixels", "detail", "tokens"),
    [
        ("gpt-4o", (1_024, 1_024), "", 85 + 4 * 170),
        ("openai/gpt-4o-2024-08-06", (2_048, 4_096), "high", 85 + 6 * 170),
        ("gpt-4o", (4_096, 8_192), "low", 85),
        ("gpt-4o-mini", (1_024, 1_024), "auto", 2_833 + 4 * 5_667),
        ("gpt-5-2025-08-07", (512, 512), "", 70 + 140),
        ("o3", (512, 512), "", 75 + 150),
        ("gpt-4.1-mini", (1_024, 1_024), "", 32 * 32 * 1.62),
        ("o4-mini", (1_024, 1_024), "low", 32 * 32 * 1.72),
        ("gpt-5.4", (3_200, 3_200), "", 2_500 * 1.2),
        ("gpt-5.5", (3_200, 3_200), "", 10_000 * 1.2),
        ("claude-sonnet-4-20250514", (4_000, 3_000), "", 1_568),
        ("us.anthropic.claude-haiku-4-5", (1_000, 1_000), "", 36 * 36),
        ("claude-opus-4-7", (4_000, 3_000), "", 4_784),
        ("claude-opus-5-6", (1_920, 1_080), "", 69 * 39),
        ("gemini-2.5-flash", (384, 300), "", 258),
        ("gemini-2.5-flash", (960, 540), "", 6 * 258),
        ("gemini-3-pro-preview", (960, 540), "", 1_120),
    ],
)
def test_an_image_follows_its_providers_rule(model, pixels, detail, tokens):
    counted = media_tokens([Media("image", pixels=pixels, detail=detail)], model)
    assert counted.likely == counted.cautious == pytest.approx(tokens, abs=1)


def test_an_unknown_model_is_cautiously_given_the_dearest_rule():
    counted = media_tokens([Media("image", pixels=(1_024, 1_024))], "llava-next")
    assert counted.likely < 2_000
    assert counted.cautious == 2_833 + 4 * 5_667


@pytest.mark.parametrize("model", ["gpt-4o", "gpt-5.5", "claude-opus-4-7", "gemini-2.5-pro"])
def test_the_cautious_figure_for_an_image_by_url_covers_any_shape(model):
    cautious = media_tokens([media_from_reference("image/png")], model).cautious
    for pixels in ((4_000, 3_000), (768, 2_048), (8_000, 8_000), (3_072, 1_000), (3_072, 384), (200, 3_000)):
        assert media_tokens([Media("image", pixels=pixels)], model).likely <= cautious


def test_a_pdf_is_its_text_and_an_image_of_each_page():
    assert media_tokens([SIZED_PDF], "gpt-4o").likely == 300 + 3 * 765
    assert media_tokens([SIZED_PDF], "claude-sonnet-4-5").likely == 300 + 3 * 1_568
    assert media_tokens([SIZED_PDF], "gemini-2.5-pro").likely == 3 * 258


def test_sound_is_counted_by_the_second_and_told_apart():
    minute = media_from_bytes("audio/wav", wav(60))
    assert media_tokens([minute], "gpt-audio") == MediaTokens(600, 600, 600, 600)
    assert media_tokens([minute, Media("image", pixels=(9, 9))], "gemini-2.5-pro") == MediaTokens(
        2_178, 2_178, 1_920, 1_920
    )


def test_a_video_that_fits_the_budget_at_gemini_3s_rate_is_sent(host, model):
    proxy = host(policies=[{"use": "budget", "tokens": 10_000}])  # A minute is 60 * (70 + 32) = 6,120 tokens.
    video = {"inlineData": {"mimeType": "video/mp4", "data": b64(wav(60))}}
    body = {"contents": [{"role": "user", "parts": [video]}], "generationConfig": {"maxOutputTokens": 100}}
    proxy.http.post(f"{proxy.url}/v1beta/models/gemini-3-flash-preview:generateContent", json=body)
    assert len(model.calls) == 1


def test_a_video_is_reserved_at_gemini_3s_high_resolution():
    assert media_tokens([Media("video", seconds=60)], "gemini-3-flash-preview").cautious == 60 * (280 + 32)


YOUTUBE = {"fileData": {"fileUri": "https://www.youtube.com/watch?v=9hE5-98ZeCg"}}
MINUTE = {"inlineData": {"mimeType": "video/mp4", "data": b64(wav(60))}}
UPLOAD = {"file_data": {"file_uri": "files/abc"}}


@pytest.mark.parametrize(
    ("part", "tokens"),
    [
        (YOUTUBE, 60 * (70 + 32)),
        ({"fileData": {"fileUri": "https://youtu.be/9hE5-98ZeCg"}}, 60 * (70 + 32)),
        ({**YOUTUBE, "videoMetadata": {"startOffset": "30s", "endOffset": "630s", "fps": 24}}, 600 * (24 * 70 + 32)),
        ({**UPLOAD, "video_metadata": {"end_offset": "10.0s", "fps": "0.5"}}, 5 * 70 + 10 * 32),
        ({**MINUTE, "videoMetadata": {"startOffset": "50s"}}, 10 * (70 + 32)),
        ({**MINUTE, "videoMetadata": {"endOffset": "900s"}}, 60 * (70 + 32)),
        ({**MINUTE, "videoMetadata": {"startOffset": "90s", "endOffset": "inf", "fps": [-1]}}, 60 * (70 + 32)),
        ({**MINUTE, "mediaResolution": {"level": "MEDIA_RESOLUTION_HIGH"}}, 60 * (280 + 32)),
        ({"inlineData": {"data": b64(PDF)}, "media_resolution": {"level": 3}}, 3 * 1_120),
        ({"inlineData": {"data": b64(PNG)}, "mediaResolution": {"level": "MEDIA_RESOLUTION_ULTRA_HIGH"}}, 2_240),
        ({**MINUTE, "mediaResolution": {"level": "MEDIA_RESOLUTION_UNSPECIFIED"}}, 60 * (70 + 32)),
        ({**MINUTE, "mediaResolution": {"level": 0}}, 60 * (70 + 32)),
        ({**MINUTE, "mediaResolution": {"level": "2"}}, 60 * (70 + 32)),
    ],
)
def test_a_gemini_file_is_counted_as_its_part_has_it_sampled(part, tokens):
    (message,) = APIS["gemini"].parts({"role": "user", "parts": [part]})
    assert media_tokens(message.media, "gemini-3-flash-preview").likely == tokens


@pytest.mark.parametrize("setting", [{"level": "MEDIA_RESOLUTION_EXTREME"}, {"level": 5}, {"numTokens": 2_000}, "FULL"])
def test_an_unknown_resolution_is_counted_as_the_dearest(setting):
    files = [MINUTE, {"inlineData": {"data": b64(PDF)}}, {"inlineData": {"data": b64(PNG)}}]
    (message,) = APIS["gemini"].parts(
        {"role": "user", "parts": [{**file, "mediaResolution": setting} for file in files]}
    )
    tokens = media_tokens(message.media, "gemini-3-flash-preview")
    assert tokens.likely == tokens.cautious == 60 * (280 + 32) + 3 * 1_120 + 2_240


@pytest.mark.parametrize(("own", "frame"), [({}, 280), ({"level": "MEDIA_RESOLUTION_LOW"}, 70), ({"level": 1}, 70)])
def test_the_breakdown_has_a_video_at_the_requests_resolution_unless_it_names_its_own(host, model, own, frame):
    proxy, video = host(policies=[]), 60 * (frame + 32)
    model.script = Turn("A hum.", input=video + 2_000)
    body = {
        "systemInstruction": {"parts": [{"text": words(2_000)}]},
        "contents": [{"role": "user", "parts": [{**MINUTE, "mediaResolution": own}]}],
        "generationConfig": {"mediaResolution": "MEDIA_RESOLUTION_HIGH"},
    }
    proxy.http.post(f"{proxy.base_url('s')}/models/gemini-3-flash-preview:generateContent", json=body)
    tokens = {part["part"]: part["tokens"] for part in proxy.admin("/sessions/s/breakdown")["parts"]}
    assert [tokens["system"], tokens["user"]] == pytest.approx([2_000, video], rel=0.03)


@pytest.mark.parametrize("level", ["MEDIA_RESOLUTION_HIGH", "MEDIA_RESOLUTION_EXTREME", 5])
def test_a_video_that_passes_the_budget_at_the_requests_resolution_is_not_sent(host, model, level):
    proxy = host(policies=[{"use": "budget", "tokens": 10_000}])
    config = {"maxOutputTokens": 100, "mediaResolution": level}
    body = {"contents": [{"role": "user", "parts": [MINUTE]}], "generationConfig": config}
    reply = proxy.http.post(f"{proxy.url}/v1beta/models/gemini-3-flash-preview:generateContent", json=body)
    assert (reply.headers["x-checkrein-stop"], model.calls) == ("token_budget_exceeded", [])
