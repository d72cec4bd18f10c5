"""The leaderboards' files: a JSON list with one object for each question."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mmf_dpt.errors import UserError
from mmf_dpt.files.json_files import items


@dataclass(frozen=True)
class Submission:
    id_key: str
    id_type: type
    answer_key: str

    def entry(self, question_id: str, answer: str) -> dict[str, Any]:
        return {self.id_key: self.id_type(question_id), self.answer_key: answer}

    def read(self, path: Path) -> dict[str, str]:
        """Each question's answer. An id may be text or a number, and may repeat with the same answer."""
        answers: dict[str, str] = {}
        shape = f'{{"{self.id_key}": ..., "{self.answer_key}": "..."}}'
        for number, entry in enumerate(items(path), 1):
            question_id, answer = map((entry if isinstance(entry, dict) else {}).get, (self.id_key, self.answer_key))
            if type(question_id) not in (str, int) or not isinstance(answer, str):
                raise UserError(f"{path}: entry {number} must be like {shape}, and is {str(entry)[:100]}.")
            if (earlier := answers.setdefault(str(question_id), answer)) != answer:
                raise UserError(f"{path} answers question {question_id} twice: '{earlier}' and '{answer}'.")
        if not answers:
            raise UserError(f"{path} holds no predictions. It must be a JSON list of {shape}.")
        return answers


GQA = Submission("questionId", str, "prediction")
VQA = Submission("question_id", int, "answer")
CUSTOM = Submission("id", str, "answer")
VIZWIZ = Submission("image", str, "answer")
