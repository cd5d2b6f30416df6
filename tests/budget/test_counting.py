from checkrein import count_tokens
from checkrein.budget.calibration import Calibration
from checkrein.tokens.count import load_vocabulary


def test_counting_in_slices_gives_the_count_of_the_whole():
    text = "".join(f"    def method_{n}(self):\n        return the value {n * 7919}, naïvely\n\n" for n in range(3_000))
    assert count_tokens(text) == len(load_vocabulary().encode_ordinary(text))


def test_estimates_learn_a_templates_overhead_apart_from_a_tokenizers_ratio():
    calibration = Calibration()
    calibration.learn("m", 10, 35)
    assert calibration.whole("m", 10_000) == 10_025
    calibration.learn("m", 1_000, 1_525)
    assert (calibration.whole("m", 10_000), calibration.whole("other", 10_000)) == (15_025, 10_000)
