"""A job on the demo data continues on another processor."""

import json
import os
import subprocess
import sys
from dataclasses import replace

import pytest

from densecue.config.card import Generator
from densecue.data import demo
from densecue.data.prepare import locate, prepare_shards
from densecue.files import fingerprint_path
from densecue.search.plan import plan_search, search_identity
from tests.stored.write_sample import SEARCH, settings_of

GENERATE = """
import sys, pathlib
from densecue.config.card import Generator
from densecue.data.demo import generate

generate(Generator(train_videos=14, val_videos=2), pathlib.Path(sys.argv[1]))
"""


@pytest.fixture
def identity(shared_output):
    """Of the sample's command, on data that is generated here."""

    def of(changes=None):
        plan = plan_search("mccl-demo", settings_of("mccl") | SEARCH | (changes or {}))
        card = locate(plan.recipe.dataset, shared_output)
        plan = replace(plan, recipe=plan.recipe.model_copy(update={"dataset": card}))
        return search_identity(plan, prepare_shards(card, shared_output))

    return of


def test_the_generated_files_do_not_depend_on_the_blas_kernel(tmp_path):
    here, there = tmp_path / "here", tmp_path / "there"
    here.mkdir()
    there.mkdir()
    demo.generate(Generator(train_videos=14, val_videos=2), here)
    old_processor = {**os.environ, "OPENBLAS_CORETYPE": "Nehalem"}
    subprocess.run([sys.executable, "-c", GENERATE, there], env=old_processor, check=True)
    assert fingerprint_path(there) == fingerprint_path(here)


def test_a_users_word_vectors_still_count_by_their_content(identity, tmp_path):
    words, found = tmp_path / "words.json", []
    for value in (0.1, 0.2):
        words.write_text(json.dumps({"chop": [value] * demo.WIDTH}))
        found.append(identity({"dataset.text_encoder.word_vectors": str(words)}))
    assert found[0] != found[1]
