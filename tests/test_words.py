import unicodedata

import pytest
from hypothesis import given, strategies

from densecue.words import segments, split_words


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("A boy’s dog eats 1.5 cups, stir-fried.", "a boy's dog eats 1.5 cups stir fried"),
        ("¡Añade el AZÚCAR!", "añade el azúcar"),
        ("प्याज़ को धो लीजिए।", "प्याज़ को धो लीजिए"),
        ("一个男孩打开iPhone。", "一 个 男 孩 打 开 iphone"),
        ("コーヒーを飲む", "コ ー ヒ ー を 飲 む"),
        ("กินข้าว", "กิ น ข้ า ว"),
        ("문을 연다", "문을 연다"),
        ("+5 or -5 - or 1/2", "+ 5 or - 5 or 1 / 2"),
        ("C++ and C#, 50%", "c + + and c # 50 %"),
        ("👍👍🏽", "👍 👍🏽"),
        (" … \n", ""),
        ("", ""),
    ],
)
def test_words_keep_their_marks_and_signs(text, words):
    assert split_words(text) == words.split()


def test_composed_and_decomposed_letters_are_the_same_words():
    text = "Rửa hành がぎ ガギ"
    assert split_words(unicodedata.normalize("NFD", text)) == split_words(text)


@given(strategies.text())
def test_segments_join_to_the_text(text):
    assert "".join(segments(text)) == text
