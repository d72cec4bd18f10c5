"""What a model's own chat template puts around a question and its reply."""

from dataclasses import dataclass
from typing import Any

from jinja2 import TemplateError

from mmf_dpt.errors import UserError

SLOT = "@TEXT@"
THINKING_SWITCH = "enable_thinking"
START_OF_THOUGHT = "<think>"


@dataclass(frozen=True)
class ChatFrame:
    """The generation prompt is `before_question`, the question and `after_question`, with the template's `settings`."""

    before_question: str
    after_question: str
    reply_lead: str  # Any space with which a reply starts.
    after_reply: str
    settings: dict[str, bool]

    @classmethod
    def of(cls, processor: Any, source: str) -> "ChatFrame":
        """With thinking off, where the template has that switch."""
        if not getattr(processor, "chat_template", None):
            raise UserError(
                f"'{source}' has no chat template, and the backbone vlm takes only models that were tuned to chat. "
                "Some families, such as PaliGemma, have no such model."
            )
        settings = {THINKING_SWITCH: False} if THINKING_SWITCH in str(processor.chat_template) else {}
        text = {"type": "text", "text": SLOT}
        question = {"role": "user", "content": [{"type": "image"}, text]}

        def render(*turns: object, is_open: bool) -> list[str]:
            return processor.apply_chat_template(list(turns), add_generation_prompt=is_open, **settings).split(SLOT)

        try:
            before_question, after_question = render(question, is_open=True)
            before_a_text, _ = render({"role": "user", "content": [text]}, is_open=True)
            _, before_reply, after_reply = render(question, {"role": "assistant", "content": [text]}, is_open=False)
        except (TemplateError, TypeError, ValueError) as error:
            raise UserError(f"The chat template of '{source}' cannot frame a question on a photo: {error}") from error
        if before_question == before_a_text:
            raise UserError(f"The chat template of '{source}' does not put the image before the question.")
        if after_question.rstrip().endswith(START_OF_THOUGHT):
            raise UserError(f"'{source}' always thinks before it answers. Take its version that does not.")
        reply_lead = " " if before_reply == f"{after_question} " else ""
        return cls(before_question, after_question, reply_lead, after_reply, settings)
