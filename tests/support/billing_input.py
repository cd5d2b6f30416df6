"""How the billing provider reads a request: its tokenizer, its rules for files, and its prompt cache."""

import base64
import hashlib
import io
import json
import math
import re
import time
import wave
from dataclasses import dataclass

from PIL import Image
from pypdf import PdfReader

_TOKEN = re.compile(r"[A-Za-z]{1,8}|\d{1,3}|[^\sA-Za-z\d]{1,3}")
_NOT_READ = ("type", "role", "id", "call_id", "tool_call_id", "tool_use_id", "signature", "cache_control", "status")
_LOOKBACK_BLOCKS = 20
_SECONDS = {"5m": 300, "1h": 3_600}


def count(text):
    """Close to tiktoken on plain English."""
    return len(_TOKEN.findall(text))


@dataclass
class Block:
    """A tool, a part of the system prompt or a part of a message. A cached prefix ends where one does."""

    prefix: bytes  # a digest of the request up to its end
    tokens: int
    audio: int
    mark: int  # the seconds that its `cache_control` asks for


def _listed(value):
    return [{"type": "text", "text": value}] if isinstance(value, str) else value or []


def _parts(body):
    """In the order of the cache, each with the tokens of its frame."""
    yield from ((tool, 0) for tool in body.get("tools") or [])
    system = body.get("systemInstruction", {}).get("parts") or body.get("system") or body.get("instructions")
    yield from ((part, 0) for part in _listed(system))
    for message in _listed(body.get("messages") or body.get("input") or body.get("contents")):
        rest = {key: value for key, value in message.items() if key not in ("content", "parts")}
        yield rest, 4
        yield from ((part, 0) for part in _listed(message.get("content") or message.get("parts")))


def read_blocks(request, model, drift, files):
    blocks, digest = [], hashlib.sha256()
    for part, frame in _parts(request.body):
        digest.update(json.dumps({key: part[key] for key in sorted(part) if key != "cache_control"}).encode())
        text, media, audio = _measure(part, model, files)
        mark = _SECONDS[part["cache_control"].get("ttl", "5m")] if part.get("cache_control") else 0
        blocks.append(Block(digest.digest(), math.ceil((text + frame) * drift) + media + audio, audio, mark))
    if (whole := request.body.get("cache_control")) and not blocks[-1].mark:
        blocks[-1].mark = _SECONDS[whole.get("ttl", "5m")]
    return blocks


def _measure(value, model, files):
    """The tokens of its text, of its pictures and of its sound."""
    if isinstance(value, dict | list):
        inner = value if isinstance(value, list) else [item for key, item in value.items() if key not in _NOT_READ]
        return tuple(map(sum, zip((0, 0, 0), *(_measure(item, model, files) for item in inner), strict=True)))
    if not isinstance(value, str):
        return 0, 0, 0
    encoded = value.partition(";base64,")[2] if value.startswith("data:") else value
    raw = base64.b64decode(encoded) if encoded.startswith(("iVBOR", "JVBER", "UklGR")) else files.get(value)
    if raw is None:
        return count(value), 0, 0
    if raw.startswith(b"%PDF"):
        pages = PdfReader(io.BytesIO(raw)).pages
        if "gemini" in model:
            return 0, 258 * len(pages), 0
        return sum(count(page.extract_text()) for page in pages), len(pages) * _image(1_275, 1_650, model), 0
    if raw.startswith(b"RIFF"):
        with wave.open(io.BytesIO(raw)) as sound:
            return 0, 0, sound.getnframes() // sound.getframerate() * (32 if "gemini" in model else 10)
    return 0, _image(*Image.open(io.BytesIO(raw)).size, model), 0


def _image(width, height, model):
    if "claude" in model:
        return min(math.ceil(width * height / 750), 4_784 if "opus-5" in model else 1_568)
    if "gemini" in model:
        return 258 * math.ceil(width / 768) * math.ceil(height / 768)
    scale = min(1, 2_048 / max(width, height), 768 / min(width, height))
    tiles = math.ceil(round(width * scale) / 512) * math.ceil(round(height * scale) / 512)
    base, per_tile = (2_833, 5_667) if "4o-mini" in model else (70, 140) if "gpt-5" in model else (85, 170)
    return base + per_tile * tiles


class PromptCache:
    """Claude caches the prefix that ends at each mark, and looks for one at most 20 blocks before a mark.

    Other models cache every prefix unasked. No prefix under a model's least size is cached, and a hit renews its entry.
    """

    def __init__(self):
        self.skipped = 0  # seconds; a test adds to it to let entries expire
        self._entries = {}  # (model, prefix): (when it expires, its lifetime)

    def _now(self):
        return time.monotonic() + self.skipped

    @staticmethod
    def _ends(model, blocks, least):
        """For each place that may be written: its index, the tokens up to there, and its lifetime."""
        size = 0
        for index, block in enumerate(blocks):
            size += block.tokens
            if size >= least and (block.mark or "claude" not in model):
                yield index, size, block.mark or _SECONDS["5m"]

    def use(self, model, blocks, least, *, misses=False):
        """The tokens that a request reads, writes for five minutes, and writes for an hour."""
        ends, read = list(self._ends(model, blocks, least)), 0
        reachable = {at for index, _, _ in ends for at in range(max(index - _LOOKBACK_BLOCKS, 0), index + 1)}
        for index in () if misses else sorted(reachable, reverse=True):
            key = model, blocks[index].prefix
            expires, lifetime = self._entries.get(key, (0, 0))
            if expires > self._now():
                self._entries[key] = self._now() + lifetime, lifetime
                read = sum(block.tokens for block in blocks[: index + 1])
                break
        long = max([read, *(size for _, size, lifetime in ends if lifetime == _SECONDS["1h"])])
        return read, max([long, *(size for _, size, _ in ends)]) - long, long - read

    def write(self, model, blocks, least):
        for index, _, lifetime in self._ends(model, blocks, least):
            key = model, blocks[index].prefix
            self._entries[key] = max(self._entries.get(key, (0, 0)), (self._now() + lifetime, lifetime))
