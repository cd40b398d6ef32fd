import pytest


@pytest.fixture(scope="package", autouse=True)
def _needs_vllm():
    from steplens.models.driver import vllm_installed

    if not vllm_installed():
        pytest.skip("vLLM is not installed here; `make test-vllm` builds an environment with it")
    with pytest.MonkeyPatch.context() as patch:
        # vLLM would spend a minute compiling its sampler.
        patch.setenv("TORCHDYNAMO_DISABLE", "1")
        yield
