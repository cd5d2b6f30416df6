"""Made-up credentials. They are put together at run time, so that no scanner takes the tests for a leak."""

import base64
import random
import re
import string

PLACEHOLDER = re.compile(r"MASKED_SECRET_[0-9a-f]{16}")


def made_up(prefix, length, alphabet=string.ascii_letters + string.digits, seed=0):
    return prefix + "".join(random.Random(f"{prefix}{seed}").choices(alphabet, k=length))


def api_key(seed=0):
    return made_up("sk-" + "ant-api03-", 80, seed=seed)


def key_lines(seed=0):
    return base64.encodebytes(random.Random(seed).randbytes(250)).decode().split()


def private_key(seed=0):
    kind = "RSA PRIVATE" + " KEY"
    return "\n".join([f"-----BEGIN {kind}-----", *key_lines(seed), f"-----END {kind}-----"])
