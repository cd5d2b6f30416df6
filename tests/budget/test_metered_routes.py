"""A hard limit holds on the routes for images and sound, called at once by OpenAI's own client."""

from concurrent.futures import ThreadPoolExecutor

import openai
import pytest
from aiohttp import web

from tests.budget.crowd import assert_held, budget
from tests.support import files
from tests.support.agent import Agent

DRAWN = {"created": 1, "data": [{"b64_json": "AA=="}], "usage": {"input_tokens": 10, "output_tokens": 4_160}}
MINUTE = files.wav(60)


def draw(client):
    client.images.generate(model="gpt-image-1", prompt="A lighthouse.", quality="high", size="1024x1024")


def speak(client):
    client.audio.speech.create(model="tts-1", voice="alloy", input="Good day. " * 400)


def transcribe(client):
    client.audio.transcriptions.create(model="whisper-1", file=("a.wav", MINUTE), response_format="text")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("send", "reply", "each"),
    [
        (draw, lambda: web.json_response(DRAWN), (10 * 5 + 4_160 * 40) / 1e6),
        (speak, lambda: web.Response(body=b"ID3", content_type="audio/mpeg"), 4_000 * 15 / 1e6),
        (transcribe, lambda: web.Response(text="Good day."), 0.006),
    ],
    ids=["images", "speech", "transcription"],
)
def test_parallel_calls_are_charged_their_bill_and_end_at_the_limit(host, model, send, reply, each):
    model._other = lambda request: reply()
    proxy = host(policies=budget(usd=5.5 * each))
    client = Agent(proxy.base_url("s")).client
    with ThreadPoolExecutor(8) as pool:
        errors = [sent.exception() for sent in [pool.submit(send, client) for _ in range(8)]]
    assert [error.status_code for error in errors if isinstance(error, openai.APIStatusError)] == [402] * 3
    assert_held(len(model.requests) * each, 5.5 * each, least=0.9)
    assert proxy.session("s")["usd"] == pytest.approx(5 * each, rel=0.01)
