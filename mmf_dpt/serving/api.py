"""The service's routes. A photo is always the bytes of an upload: no request can name a path or a URL."""

from dataclasses import asdict, dataclass
from typing import Annotated, Any

from fastapi import FastAPI, File, Form, Request, UploadFile
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from fastapi_offline import FastAPIOffline

from mmf_dpt import __version__, limits
from mmf_dpt.answering.batching import QUESTIONS_ON_ONE_IMAGE
from mmf_dpt.answering.choices import clean_choices, split_choices
from mmf_dpt.answering.explanations import jpeg_url
from mmf_dpt.errors import UserError
from mmf_dpt.model.answers import Answer
from mmf_dpt.serving.batcher import UPLOAD_PIXELS, Batcher, Upload
from mmf_dpt.serving.guard import HEALTH, Limits

MOST_CHOICES = 1000

Photo = Annotated[UploadFile, File(description="The photo itself.")]
Question = Annotated[str, Form()]
Choices = Annotated[str | None, Form(description="The answer is one of these: a,b,c or a|b|c.")]

REFUSALS: dict[int | str, dict[str, Any]] = {
    400: {"description": "Bad input. `detail` names the cause."},
    413: {"description": "The request is too large."},
    422: {"description": "A field is missing, or is of the wrong kind. `detail` names it."},
    429: {"description": "The queue is full."},
}


@dataclass(frozen=True)
class Explained:
    """An `answer`, with `pictures` as data URLs by their captions, and any `note` on what those do not show."""

    answer: Answer
    pictures: dict[str, str]
    note: str | None


def build_api(batcher: Batcher, request_limits: Limits) -> FastAPI:
    """The routes, with their OpenAPI page at /docs."""
    stated = {
        "request_bytes": request_limits.upload_bytes,
        "requests_in_the_queue": request_limits.queue,
        "image_pixels": UPLOAD_PIXELS,
        "question_characters": limits.QUESTION_CHARACTERS,
        "questions_in_a_request": QUESTIONS_ON_ONE_IMAGE,
        "choices": MOST_CHOICES,
    }
    description = "Limits: " + "; ".join(f"{value:,} {name.replace('_', ' ')}" for name, value in stated.items())
    api = FastAPIOffline(title="mmf-dpt", version=__version__, description=f"{description}.", redoc_url=None)
    api.add_exception_handler(UserError, _bad_input)
    api.add_exception_handler(RequestValidationError, _bad_fields)

    @api.get(HEALTH)
    async def health() -> dict[str, Any]:
        """That the service is up, and its limits."""
        return {"status": "ok", "limits": stated}

    # The models only document the responses. As filters they would drop the fields of a candidate's subclass.
    @api.post("/answer", responses={200: {"model": Answer}, **REFUSALS})
    async def answer(request: Request, image: Photo, question: Question, choices: Choices = None) -> JSONResponse:
        """One question's answer, as `mmf-dpt ask --json` gives it."""
        if len((await request.form()).getlist("question")) > 1:
            raise UserError("/answer takes one question. /answers takes several.")
        [only] = await batcher.answer(await _upload(image, [question], choices))
        return JSONResponse(asdict(only))

    @api.post("/answers", responses={200: {"model": list[Answer]}, **REFUSALS})
    async def answers(image: Photo, question: Annotated[list[str], Form()], choices: Choices = None) -> JSONResponse:
        """The same for each of several questions on one photo, which is the fastest way."""
        return JSONResponse([asdict(each) for each in await batcher.answer(await _upload(image, question, choices))])

    @api.post("/explain", responses={200: {"model": Explained}, **REFUSALS})
    async def explain(image: Photo, question: Question, choices: Choices = None) -> JSONResponse:
        """One question's answer, with pictures of where the model looked."""
        explanation = await batcher.explain(await _upload(image, [question], choices))
        pictures = {caption: jpeg_url(picture) for caption, picture in explanation.pictures.items()}
        return JSONResponse(asdict(Explained(explanation.answer, pictures, explanation.note)))

    return api


async def _upload(image: UploadFile, questions: list[str], choices: str | None) -> Upload:
    """The checked fields."""
    limits.require_within(QUESTIONS_ON_ONE_IMAGE, len(questions), "questions", "The request")
    for question in questions:
        limits.require_question(question)
        if not question.strip():
            raise UserError("The question is empty.")
    listed = clean_choices(split_choices(choices) or ()) if choices and choices.strip() else None
    limits.require_within(MOST_CHOICES, len(listed or ()), "choices", "The request")
    return Upload(await image.read(), questions, listed)


async def _bad_input(_: Request, error: Exception) -> JSONResponse:
    return JSONResponse({"detail": str(error)}, 400)


async def _bad_fields(_: Request, error: Exception) -> JSONResponse:
    """FastAPI's own response repeats the input."""
    assert isinstance(error, RequestValidationError)
    fields = {str(each["loc"][1]) for each in error.errors() if len(each["loc"]) > 1}
    wanted = {"image": "the photo itself, as a file: no path or URL is read", "question": "a text", "choices": "a text"}
    causes = [f"The form field `{name}` must hold {what}." for name, what in wanted.items() if name in fields]
    return JSONResponse({"detail": " ".join(causes) or "The body must be a form."}, 422)
