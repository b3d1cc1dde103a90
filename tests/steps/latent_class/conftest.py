import pytest

from tests.steps.latent_class.panels import fit, synthetic


@pytest.fixture(scope="package")
def panel():
    return synthetic()


@pytest.fixture(scope="package")
def model(panel):
    return fit(panel)
