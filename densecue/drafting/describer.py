"""A pretrained image-text model that says what a few frames show."""

import re
from collections.abc import Sequence
from typing import Any

import torch
from PIL.Image import Image

from densecue.config.drafting import Drafting
from densecue.devices import prediction_dtype
from densecue.errors import InputError

PROMPT = "Describe what happens in this scene in one short sentence."
_LONGEST_SPEECH = 600
_MEDIA = ("image", "video", "audio")
# Some tokenizers also add plain words and runs of spaces, which are text already.
_MARKER = re.compile(r"[^\w\s].*\S")


class Describer:
    def __init__(self, settings: Drafting, device: torch.device) -> None:
        from transformers import AutoModelForImageTextToText, AutoProcessor
        from transformers.utils import logging

        logging.disable_progress_bar()
        self._settings, name = settings, settings.describer
        try:
            self._processor: Any = AutoProcessor.from_pretrained(name, trust_remote_code=False)
            dtype = prediction_dtype("auto", device)
            self._model: Any = AutoModelForImageTextToText.from_pretrained(
                name, dtype=dtype, trust_remote_code=False
            )
        except Exception as error:  # Network, hub and checkpoint errors share no base class.
            reason = str(error).strip().partition("\n")[0]
            if "trust_remote_code" in str(error):
                reason = "it needs code of its own, which densecue never runs"
            raise InputError(f"cannot load {name} as an image-text model: {reason}") from None
        self._model.to(device).eval()
        self._chats = bool(getattr(self._processor, "chat_template", None))
        if not self._chats and settings.frames > 1:
            raise InputError(f"{name} has no chat template, so it takes one frame: set frames=1")
        # Processors look for their markers in the text before any tokenizer option applies.
        tokenizer = self._processor.tokenizer
        named = (getattr(self._processor, f"{kind}_token", "") for kind in _MEDIA)
        markers = {*tokenizer.get_added_vocab(), *tokenizer.all_special_tokens, *map(str, named)}
        self._markers = sorted(marker for marker in markers if _MARKER.fullmatch(marker))
        # Tiles are for reading documents, and cost a frame's time each.
        if hasattr(self._processor.image_processor, "do_image_splitting"):
            self._processor.image_processor.do_image_splitting = False

    @torch.inference_mode()
    def describe(self, frames: Sequence[Image], speech: str) -> str:
        inputs = self._inputs(frames, speech).to(self._model.device, dtype=self._model.dtype)
        tokens = self._model.generate(
            **inputs, max_new_tokens=self._settings.max_tokens, do_sample=False
        )[0]
        # A plain captioner goes on from its prompt, which is then the start of the caption.
        if self._chats and not self._model.config.is_encoder_decoder:
            tokens = tokens[inputs["input_ids"].shape[1] :]
        text = " ".join(self._processor.decode(tokens, skip_special_tokens=True).split())
        return whole_sentences(text)

    def _inputs(self, frames: Sequence[Image], speech: str) -> Any:
        prompt = self._settings.prompt and self._as_text(self._settings.prompt)
        if not self._chats:
            return self._processor(images=list(frames), text=prompt, return_tensors="pt")
        heard = f'Someone says: "{self._as_text(speech[:_LONGEST_SPEECH])}"\n' if speech else ""
        content: list[dict[str, Any]] = [{"type": "image", "image": frame} for frame in frames]
        content.append({"type": "text", "text": heard + (prompt or PROMPT)})
        return self._processor.apply_chat_template(
            [{"role": "user", "content": content}],
            add_generation_prompt=True,
            tokenize=True,
            return_dict=True,
            return_tensors="pt",
        )

    def _as_text(self, text: str) -> str:
        """With a space inside each marker such as `<image>`, which the model then reads as text."""
        for marker in self._markers:
            text = text.replace(marker, f"{marker[0]} {marker[1:]}")
        return text


def whole_sentences(text: str) -> str:
    """Without a last sentence that the token limit cut off, unless it is the only one."""
    whole = re.match(r".*[.!?。][\"”']?(?=\s|$)", text)
    return whole[0] if whole else text
