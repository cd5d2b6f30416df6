"""Real images, PDFs and sounds of a chosen size."""

import base64
import io
import wave

from PIL import Image
from pypdf import PdfWriter
from pypdf.generic import DecodedStreamObject, DictionaryObject, NameObject


def image(width, height, kind="PNG", shade=0):
    file = io.BytesIO()
    Image.new("L", (width, height), shade).save(file, kind)
    return file.getvalue()


def wav(seconds, rate=8_000):
    file = io.BytesIO()
    with wave.open(file, "wb") as sound:
        sound.setparams((1, 2, rate, 0, "NONE", ""))
        sound.writeframes(bytes(2 * rate * seconds))
    return file.getvalue()


def _names(**values):
    return DictionaryObject({NameObject(f"/{key}"): value for key, value in values.items()})


def pdf(pages):
    """A page is its text, or the bytes of its content stream."""
    writer, file = PdfWriter(), io.BytesIO()
    font = _names(Type=NameObject("/Font"), Subtype=NameObject("/Type1"), BaseFont=NameObject("/Helvetica"))
    for text in pages:
        page, stream = writer.add_blank_page(612, 792), DecodedStreamObject()
        page[NameObject("/Resources")] = _names(Font=_names(F=font))
        stream.set_data(text if isinstance(text, bytes) else b"BT /F 9 Tf 20 700 Td (%b) Tj ET" % text.encode())
        page.replace_contents(stream.flate_encode())
    writer.write(file)
    return file.getvalue()


def b64(raw):
    return base64.b64encode(raw).decode()


def data_url(mime, raw):
    return f"data:{mime};base64,{b64(raw)}"
