"""Money is kept in whole picodollars, so that sums are exact."""

PICOS = 10**12


def to_picos(usd: float) -> int:
    return round(usd * PICOS)


def to_usd(picos: int) -> float:
    return picos / PICOS
