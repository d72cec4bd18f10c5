"""The fitted head's default encoders, on their real weights."""

import torch
from torch.nn import functional as F
from transformers import AutoImageProcessor, SiglipModel

from mmf_dpt.dpt.fitted_head import FittedHead, HeadInputs
from mmf_dpt.model.head_encoders import PhotoEncoder, QuestionEncoder
from tests.support import tiny

SIGLIP = "google/siglip-base-patch16-224"
CHECKLIST = [
    "Is the cat left of the dog?",
    "Is the dog left of the cat?",
    "Is the part cracked?",
    "Is the part not cracked?",
]


def test_siglips_vector_is_that_of_transformers():
    photo = tiny.random_photo(224, 224, seed=0)
    [states] = PhotoEncoder(SIGLIP).encode([photo], torch.device("cpu"))
    pixels = AutoImageProcessor.from_pretrained(SIGLIP)(photo, return_tensors="pt").pixel_values
    with torch.no_grad():
        expected = SiglipModel.from_pretrained(SIGLIP).vision_model(pixels).pooler_output
    assert torch.allclose(torch.from_numpy(states.features).float(), F.normalize(expected), atol=1e-3)


def test_a_rewording_is_familiar_and_another_question_is_not():
    encode = QuestionEncoder("sentence-transformers/all-MiniLM-L6-v2")
    labels = torch.tensor([0, 1, 0, 1])
    head = FittedHead.fit(HeadInputs(encode(CHECKLIST)), F.one_hot(labels).float().to_sparse(), seed=0)
    assert head(HeadInputs(encode(CHECKLIST))).argmax(1).tolist() == labels.tolist()
    asked = HeadInputs(encode(["is this part cracked", "What color is the bus?", "Is there a fence?"]))
    assert (head.familiarity(asked).tolist(), head(asked)[0].argmax()) == ([1, 0, 0], 0)
