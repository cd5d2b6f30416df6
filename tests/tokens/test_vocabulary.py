from tiktoken_ext import openai_public

from checkrein.tokens import count


def test_texts_are_split_as_tiktoken_splits_them_for_o200k(monkeypatch):
    monkeypatch.setattr(openai_public, "load_tiktoken_bpe", lambda *_, **__: {})
    assert openai_public.o200k_base()["pat_str"] == count._PATTERN
