import pytest


@pytest.fixture
def metrics(gantrain, extractor):
    def run(*words, status=0):
        flags = "--extractor", extractor, "--num-workers", 0
        return gantrain("metrics", *flags, *words, status=status)

    return run
