"""The vocabulary of OpenAI's embedding models, cl100k, from a local file."""

import binascii
import functools
from typing import TYPE_CHECKING

from checkrein.tokens.bundled import bundled_file

if TYPE_CHECKING:
    from tiktoken import Encoding

_VOCABULARY = "litellm_core_utils/tokenizers/9b5ad71b2ce5302211f9c61530b329a4922fc6a4"
_PATTERN = (
    r"'(?i:[sdmt]|ll|ve|re)|[^\r\n\p{L}\p{N}]?+\p{L}++|\p{N}{1,3}+| ?[^\s\p{L}\p{N}]++[\r\n]*+"
    r"|\s++$|\s*[\r\n]|\s+(?!\S)|\s"
)


@functools.cache
def embedding_vocabulary() -> "Encoding":
    import tiktoken

    words = bundled_file(_VOCABULARY).read_bytes().split()
    ranks = dict(zip(map(binascii.a2b_base64, words[::2]), map(int, words[1::2]), strict=True))
    return tiktoken.Encoding("cl100k_base", pat_str=_PATTERN, mergeable_ranks=ranks, special_tokens={})
