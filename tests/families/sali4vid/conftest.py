import pytest

from densecue.families.sali4vid.vocabulary import Vocabulary, fit_word_tokenizer


@pytest.fixture(scope="session")
def output(tmp_path_factory):
    """One output folder for all these tests, so that they run with a warm cache."""
    return tmp_path_factory.mktemp("sali4vid")


@pytest.fixture(scope="session")
def vocabulary():
    return Vocabulary.of(fit_word_tokenizer(["Chop the onion.", "Fry it, slowly."]), 100, None)
