"""The leaderboards' files: a JSON list with one object for each question."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mmf_dpt.errors import UserError
from mmf_dpt.files.json_files import stream_items


@dataclass(frozen=True)
class Submission:
    """The format of one leaderboard's file: the keys of an entry, and the type of a question's id."""

    id_key: str
    id_type: type
    answer_key: str

    def entry(self, question_id: str, answer: str) -> dict[str, Any]:
        """The file's entry for one question."""
        return {self.id_key: self.id_type(question_id), self.answer_key: answer}

    def read(self, path: Path) -> dict[str, str]:
        """The answers in a file, by question id. An id may be text or a number, and may repeat with the same answer."""
        answers: dict[str, str] = {}
        example = f'{{"{self.id_key}": ..., "{self.answer_key}": "..."}}'
        for number, entry in enumerate(stream_items(path), 1):
            fields = entry if isinstance(entry, dict) else {}
            question_id = fields.get(self.id_key)
            answer = fields.get(self.answer_key)
            if type(question_id) not in (str, int) or not isinstance(answer, str):
                raise UserError(f"{path}: entry {number} must be like {example}, and is {str(entry)[:100]}.")
            first_answer = answers.setdefault(str(question_id), answer)
            if first_answer != answer:
                raise UserError(f"{path} answers question {question_id} twice: '{first_answer}' and '{answer}'.")
        if not answers:
            raise UserError(f"{path} holds no predictions. It must be a JSON list of {example}.")
        return answers


GQA = Submission("questionId", str, "prediction")
VQA = Submission("question_id", int, "answer")
CUSTOM = Submission("id", str, "answer")
VIZWIZ = Submission("image", str, "answer")
