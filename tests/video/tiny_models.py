"""Vision-language models in real layouts, with tiny random weights."""

import torch
import transformers

SMOLVLM = "HuggingFaceTB/SmolVLM2-256M-Video-Instruct"
_SIZE = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2}
_QWEN_MARKERS = ["<|vision_start|>", "<|vision_end|>", "<|image_pad|>", "<|video_pad|>"]
# ChatML, which Qwen's models use, with their markers around each picture.
_CHATML = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{% for part in m.content %}"
    "{{ part.text or '<|vision_start|><|image_pad|><|vision_end|>' }}{% endfor %}<|im_end|>\n"
    "{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)


def _saved(folder, config, processor):
    torch.manual_seed(0)
    transformers.AutoModelForImageTextToText.from_config(config).save_pretrained(folder)
    processor.save_pretrained(folder)
    return str(folder)


def smolvlm(folder):
    """With SmolVLM2's own processor and chat template."""
    processor = transformers.AutoProcessor.from_pretrained(SMOLVLM)
    processor.image_processor.size = processor.image_processor.max_image_size = {"longest_edge": 32}
    processor.image_seq_len, layer = 4, _SIZE | {"num_hidden_layers": 1, "initializer_range": 0.3}
    config = transformers.SmolVLMConfig(
        text_config=layer | {"model_type": "llama", "vocab_size": len(processor.tokenizer)},
        vision_config=layer | {"image_size": 32, "patch_size": 8},
        image_token_id=processor.image_token_id,
        pad_token_id=processor.tokenizer.pad_token_id,
        scale_factor=2,
    )
    return _saved(folder, config, processor)


def qwen3_vl(folder):
    """With Qwen3-VL's own processor, over SmolLM2's tokens."""
    tokenizer = transformers.AutoTokenizer.from_pretrained("HuggingFaceTB/SmolLM2-135M")
    tokenizer.add_special_tokens(
        {"additional_special_tokens": _QWEN_MARKERS, "pad_token": "<|endoftext|>"}
    )
    pixels = {"shortest_edge": 32 * 32, "longest_edge": 64 * 96}
    pictures = transformers.Qwen2VLImageProcessor(patch_size=16, size=pixels)
    videos = transformers.Qwen3VLVideoProcessor()
    processor = transformers.Qwen3VLProcessor(pictures, tokenizer, videos, chat_template=_CHATML)
    rotary = {"rope_type": "default", "rope_theta": 1e4, "mrope_section": [2, 1, 1]}
    text = {"vocab_size": len(tokenizer), "num_hidden_layers": 2, "num_key_value_heads": 2}
    text |= {"head_dim": 8, "rope_parameters": rotary, "initializer_range": 0.3}
    vision = {"depth": 2, "hidden_size": 16, "intermediate_size": 16, "num_heads": 2}
    vision |= {"out_hidden_size": 16, "deepstack_visual_indexes": [0], "initializer_range": 0.3}
    names = ("vision_start", "vision_end", "image", "video")
    ids = zip(names, tokenizer.convert_tokens_to_ids(_QWEN_MARKERS), strict=True)
    config = transformers.Qwen3VLConfig(
        text_config=_SIZE | text, vision_config=vision, **{f"{n}_token_id": id_ for n, id_ in ids}
    )
    return _saved(folder, config, processor)
