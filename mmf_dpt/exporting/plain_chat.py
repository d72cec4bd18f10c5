"""A chat model's folder, used with transformers and peft alone. The card shows these lines, and they score it."""

from typing import Any

from PIL.Image import Image
from transformers import AutoModelForImageTextToText, AutoProcessor
from transformers.image_utils import load_image


class Vqa:
    def __init__(self, name: str, settings: dict[str, Any], device: str = "cpu") -> None:
        self.settings = settings
        self.processor = AutoProcessor.from_pretrained(name)  # Install torchvision, which most of these need.
        dtype = "float32" if device == "cpu" else "auto"
        if base := settings.get("base"):
            from peft import PeftModel

            model: Any = AutoModelForImageTextToText.from_pretrained(base, revision=settings["revision"], dtype=dtype)
            self.model: Any = PeftModel.from_pretrained(model, name).merge_and_unload().to(device)
        else:
            self.model = AutoModelForImageTextToText.from_pretrained(name, dtype=dtype).to(device)

    def answer(self, photo: str | Image, question: str) -> str:
        photo = load_image(photo)
        scale = (self.settings["max_pixels"] / (photo.width * photo.height)) ** 0.5
        if scale < 1:
            photo = photo.resize((max(int(photo.width * scale), 1), max(int(photo.height * scale), 1)))
        text = self.settings["instruction"].replace("{question}", question.strip())
        chat = [{"role": "user", "content": [{"type": "image"}, {"type": "text", "text": text}]}]
        prompt = self.processor.apply_chat_template(chat, add_generation_prompt=True, **self.settings["template"])
        inputs = self.processor(text=[prompt], images=[[photo]], return_tensors="pt", **self.settings["processor"])
        inputs = inputs.to(self.model.device, self.model.dtype)
        tokens = self.model.generate(**inputs, min_new_tokens=1, max_new_tokens=20, **self.settings["generate"])
        reply = self.processor.decode(tokens[0, inputs["input_ids"].shape[1] :], skip_special_tokens=True)
        return reply.strip().removesuffix(".").strip()
