"""What transformers' own BLIP gives, one question at a time: in a padded batch its decoder attends to the padding."""

import torch
from PIL import Image
from transformers import AutoTokenizer, BlipForQuestionAnswering, BlipImageProcessorPil


class Reference:
    def __init__(self, weights, size=None):
        self.model = BlipForQuestionAnswering.from_pretrained(weights).eval()
        self.tokenizer = AutoTokenizer.from_pretrained(weights)
        size = size or self.model.config.vision_config.image_size
        self.processor = BlipImageProcessorPil(size={"height": size, "width": size})

    @torch.no_grad()
    def see(self, photo):
        pixels = self.processor(photo, return_tensors="pt").pixel_values
        return self.model.vision_model(pixels, interpolate_pos_encoding=True).last_hidden_state

    @torch.no_grad()
    def token_logits(self, image_states, question, answer):
        """The logits [P, V] of each of the answer's tokens and of its end, and those tokens [P]."""
        ids = self.tokenizer(question, return_tensors="pt").input_ids
        states = self.model.text_encoder(ids, encoder_hidden_states=image_states)[0]
        tokens = self.tokenizer(answer, return_tensors="pt").input_ids
        tokens[0, 0] = self.model.config.text_config.bos_token_id
        return self.model.text_decoder(tokens, encoder_hidden_states=states).logits[0, :-1], tokens[0, 1:]

    def generate(self, example):
        """The answer's tokens, without its start and its end."""
        ids = self.tokenizer(example.question, return_tensors="pt").input_ids
        pixels = self.processor(Image.open(example.image), return_tensors="pt").pixel_values
        written = self.model.generate(ids, pixels, max_new_tokens=20, min_new_tokens=1)[0, 1:].tolist()
        return [token for token in written if token != self.tokenizer.sep_token_id]

    def log_likelihood(self, image_states, question, answer):
        logits, tokens = self.token_logits(image_states, question, answer)
        return logits.log_softmax(1).gather(1, tokens[:, None]).sum()
