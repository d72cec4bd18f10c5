"""The questions in a conversation of chat messages."""

import re
import unicodedata
from collections.abc import Mapping, Sequence

from mmf_dpt.data.sheets.columns import normalize_name
from mmf_dpt.errors import UserError

ASKERS = ("human", "user")
ANSWERERS = ("gpt", "assistant", "model", "bot")
OTHER_ROLES = ("system", "developer", "tool", "function", "functioncall", "observation")
IMAGE_TAG = re.compile(r"(?:Picture \d{1,3}: ?)?<img>([^<>]*)</img>")
IMAGE_KEYS = ("image", "image_url", "url", "path")


class UnknownRoleError(UserError):
    """Its text goes on from the place of the record."""


def turns(messages: Sequence[Mapping[str, object]]) -> list[dict[str, object]]:
    """Each `question`, with the `answer` that it got, and the last `image` that a message has named, if any has."""
    questions: list[dict[str, object]] = []
    shown: dict[str, object] = {}
    for message in messages:
        role = normalize_name(unicodedata.normalize("NFKC", str(message.get("role") or message.get("from"))))
        if role not in (*ASKERS, *ANSWERERS, *OTHER_ROLES):
            raise UnknownRoleError(f"has a message with the role '{role[:40]}', which is neither user nor assistant.")
        text, images = _content(message.get("content", message.get("value")))
        if role in ASKERS:
            if images:
                shown = {"image": images}
            if text or not images:
                questions.append({**shown, "question": text})
        elif role in ANSWERERS and questions:
            questions[-1].setdefault("answer", text)
    return questions or [{**shown, "question": None}]


def _content(content: object) -> tuple[object, list[object]]:
    """A message's text, and the images that it names. One that is only a placeholder is named by its record."""
    if isinstance(content, str):
        return IMAGE_TAG.sub("", content).strip(), list(IMAGE_TAG.findall(content))
    if not isinstance(content, list):
        return content, []
    texts = []
    images: list[object] = []
    for part in content:
        if isinstance(part, str):
            texts.append(part)
        elif not isinstance(part, dict):
            return content, []
        elif isinstance(part.get("text"), str):
            texts.append(part["text"])
        elif image := next((part[key] for key in IMAGE_KEYS if part.get(key)), None):
            images.append(image.get("url") if isinstance(image, dict) else image)
    text, tagged = _content("\n".join(texts))
    return text, images + tagged
