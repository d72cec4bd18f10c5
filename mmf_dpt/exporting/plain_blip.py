"""A BLIP folder, used with transformers alone. The card shows these lines, and the export is scored by them."""

from PIL.Image import Image
from transformers import AutoModelForVisualQuestionAnswering, AutoProcessor
from transformers.image_utils import load_image


class Vqa:
    def __init__(self, name: str, device: str = "cpu") -> None:
        self.processor = AutoProcessor.from_pretrained(name, backend="pil")  # The same with or without torchvision.
        self.model = AutoModelForVisualQuestionAnswering.from_pretrained(name).to(device)

    def answer(self, photo: str | Image, question: str) -> str:
        inputs = self.processor(load_image(photo), question, truncation=True, return_tensors="pt")
        tokens = self.model.generate(**inputs.to(self.model.device), min_new_tokens=1, max_new_tokens=20)
        return self.processor.decode(tokens[0], skip_special_tokens=True)
