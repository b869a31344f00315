from hypothesis import given
from hypothesis import strategies as st

from stages.call.cost.tokens import compute_max_tokens, estimate_tokens


def test_estimate_tokens_for_numbers_is_several_times_prose_estimate():
    prose = ("the aircraft shows two strong returns near its nose " * 99)[:3000]
    numbers = ("[412, 0.731], " * 999)[:3000]

    assert 550 < estimate_tokens(prose) < 800
    assert 1800 < estimate_tokens(numbers) < 3000


@given(st.text(st.characters(), max_size=600))
def test_compute_max_tokens_is_upper_bound_of_estimate_and_byte_count(text):
    body = text.encode(errors="surrogatepass")

    assert compute_max_tokens(body) >= max(len(body), estimate_tokens(text))
