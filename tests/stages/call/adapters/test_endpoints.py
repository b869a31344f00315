import pytest

from schemas.calls import Usage
from schemas.errors import InputError
from schemas.models import Model
from stages.call.adapters.endpoints import (
    get_price_list,
    get_public_url,
    get_untrusted_host,
    resolve_endpoint,
    validate_models,
)
from stages.call.cost.pricing import get_pricing
from tests.mocks.samples import PRICE


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"name": "opnai/m"}, "Did you mean 'openai'"),
        ({"name": "svm_sc"}, "Did you mean 'svm-sc'"),
        ({"name": "gpt-4o"}, "PROVIDER/MODEL"),
        ({"name": "openai"}, "openai/MODEL"),
        ({"name": "local/"}, "local/MODEL"),
        ({"base_url": "localhost:8000"}, "not an HTTP URL"),
        ({"base_url": "http://"}, "not an HTTP URL"),
        ({"base_url": "http://a..b/v1"}, "not an HTTP URL"),
        ({"base_url": "http://me:secret@host:port/v1"}, "not an HTTP URL"),
        ({"extra_body": {"stream": True}}, "'stream'"),
        ({"extra_body": {"generationConfig": {"maxOutputTokens": 1}}}, "'maxOutputTokens'"),
    ],
)
def test_validate_models_with_invalid_model_raises(fields, message):
    with pytest.raises(InputError, match=message) as exception_info:
        validate_models([Model(name="matcher"), Model(**{"name": "openai/m"} | fields)])

    assert "secret" not in str(exception_info.value)


def test_validate_models_requires_key_for_vendor_host_only(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", " ")
    hosted = Model(name="openai/m")

    validate_models([hosted], require_keys=False)
    validate_models([Model(name="openai/m", base_url="http://127.0.0.1:1"), Model(name="ollama/m")])
    with pytest.raises(InputError, match="Set OPENAI_API_KEY"):
        validate_models([hosted])


def test_validate_models_with_line_break_in_key_raises_and_omits_key(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "secret\r\nmore")

    with pytest.raises(InputError, match="OPENAI_API_KEY contains a control") as exception_info:
        validate_models([Model(name="openai/m")])

    assert "secret" not in str(exception_info.value)


def test_endpoint_uses_vendor_sdk_environment_variables(monkeypatch):
    monkeypatch.setenv("GOOGLE_GEMINI_BASE_URL", "http://me:secret@127.0.0.1:1/gemini/?a=b")
    monkeypatch.setenv("GOOGLE_API_KEY", "preferred-key")
    model = Model(name="gemini/m")

    assert get_public_url(model) == "http://127.0.0.1:1/gemini"
    assert get_public_url(Model(name="gemini/m", base_url="http://[::1]:2")) == "http://[::1]:2"
    assert resolve_endpoint(model).key == "preferred-key"
    assert "preferred" not in repr(resolve_endpoint(model))


@pytest.mark.parametrize(
    ("name", "url", "host"),
    [
        ("openai/m", None, None),
        ("openai/m", "http://localhost:8000/v1", None),
        ("openai/m", "http://[::1]:8000/v1", None),
        ("openai/m", "https://API.openai.com/v1", None),
        ("glm/m", "https://open.bigmodel.cn/api/paas/v4", None),
        ("openai/m", "http://api.openai.com/v1", "api.openai.com"),
        ("openai/m", "https://api.deepseek.com", "api.deepseek.com"),
        ("openai/m", "https://api.openai.com.other.invalid", "api.openai.com.other.invalid"),
        ("openai/m", "https://api.openai.com@other.invalid", "other.invalid"),
        ("openai/m", "http://127.0.0.1.other.invalid", "127.0.0.1.other.invalid"),
    ],
)
def test_untrusted_host_is_none_for_loopback_and_vendor_only(name, url, host):
    assert get_untrusted_host(Model(name=name, base_url=url)) == host


def test_proxy_is_bypassed_for_loopback_and_no_proxy_hosts(monkeypatch):
    monkeypatch.setenv("HTTPS_PROXY", "127.0.0.1:3128")
    monkeypatch.setenv("NO_PROXY", ".lab.invalid")

    def get_proxy(url):
        return resolve_endpoint(Model(name="openai/m", base_url=url)).proxy

    assert str(get_proxy("https://llm.invalid")) == "http://127.0.0.1:3128"
    assert get_proxy("https://gpu.lab.invalid:8443") is get_proxy("https://localhost") is None


def is_free(model):
    return get_pricing(model).compute_cost(Usage(1, 1)) == 0


def test_pricing_depends_on_provider_and_base_url():
    assert is_free(Model(name="local/m"))
    assert is_free(Model(name="ollama/deepseek-r1:8b"))
    assert not is_free(Model(name="ollama/m", price=PRICE))
    assert not is_free(Model(name="openai/m"))
    assert get_price_list(Model(name="gemini/m")) == "google"
    assert get_price_list(Model(name="openai/m", base_url="https://llm.invalid")) is None
