"""Ask one of transformers' image-text-to-text models about frames, for drafts and for spanwise."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from PIL.Image import Image

from densecue.pretrained import Pretrained

REQUEST = "What is happening? Give a very brief answer."
"""Asked to describe a scene, small models go on to invent details."""
_LONGEST_SPEECH = 600
_MEDIA = ("image", "video", "audio")
# Some tokenizers also add plain words and runs of spaces, which are text already.
_MARKER = re.compile(r"[^\w\s].*\S")
_PLACEHOLDER = "PLACEHOLDER"


class Question(NamedTuple):
    frames: Sequence[Image]
    speech: str
    request: str = REQUEST


def takes_frames(source: Pretrained) -> bool:
    from transformers import MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING, AutoConfig

    return type(source.load(AutoConfig)) in MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING


class Chat:
    """The model's processor, with its chat template if it has one."""

    def __init__(self, source: Pretrained) -> None:
        from transformers import AutoProcessor

        self.processor = source.load(AutoProcessor)
        self.has_template = bool(getattr(self.processor, "chat_template", None))
        tokenizer = self.processor.tokenizer
        tokenizer.padding_side = "left"
        # Processors look for their markers in the text before any tokenizer option applies.
        named = (getattr(self.processor, f"{kind}_token", "") for kind in _MEDIA)
        markers = {*tokenizer.get_added_vocab(), *tokenizer.all_special_tokens, *map(str, named)}
        self._markers = sorted(marker for marker in markers if _MARKER.fullmatch(marker))
        # Tiles are for reading documents, and cost a frame's time each.
        if hasattr(self.processor.image_processor, "do_image_splitting"):
            self.processor.image_processor.do_image_splitting = False

    def inputs(self, questions: Sequence[Question]) -> Any:
        """A batch that is padded on the left, and ends where the answers begin."""
        return self.processor.apply_chat_template(
            [[self._message(question)] for question in questions],
            add_generation_prompt=True,
            tokenize=True,
            return_dict=True,
            return_tensors="pt",
            processor_kwargs={"padding": True},
        )

    def around_answer(self) -> tuple[str, int]:
        """The space, if any, that the template puts before an answer, and the token after it."""
        asked, tokenizer = [self._message(Question([], ""))], self.processor.tokenizer
        answer = {"role": "assistant", "content": [{"type": "text", "text": _PLACEHOLDER}]}
        prompt = self.processor.apply_chat_template(asked, add_generation_prompt=True)
        before, _, after = self.processor.apply_chat_template([*asked, answer]).partition(
            _PLACEHOLDER
        )
        ends = tokenizer.encode(after.strip(), add_special_tokens=False) or [tokenizer.eos_token_id]
        return " " if before == f"{prompt} " else "", ends[0]

    def _message(self, question: Question) -> dict[str, Any]:
        heard = f'Someone says: "{question.speech[:_LONGEST_SPEECH]}"\n' if question.speech else ""
        content: list[dict[str, Any]] = [{"type": "image", "image": f} for f in question.frames]
        content.append({"type": "text", "text": self.as_text(heard + question.request)})
        return {"role": "user", "content": content}

    def as_text(self, text: str) -> str:
        """With a space inside each marker such as `<image>`, which the model then reads as text."""
        for marker in self._markers:
            text = text.replace(marker, f"{marker[0]} {marker[1:]}")
        return text
