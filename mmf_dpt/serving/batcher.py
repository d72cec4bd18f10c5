"""The service's one way to the model: requests that arrive together are answered as one batch, on one thread."""

import asyncio
import io
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

from PIL import Image, UnidentifiedImageError

from mmf_dpt import limits
from mmf_dpt.answering.answerer import Answerer
from mmf_dpt.answering.batching import IMAGES_IN_A_BATCH, QUESTIONS_IN_A_BATCH
from mmf_dpt.answering.explanations import Explanation, explain
from mmf_dpt.data.images.photos import open_photo, to_upright_rgb
from mmf_dpt.errors import UserError
from mmf_dpt.model.answers import Answer
from mmf_dpt.modules.reuse import RecentPhotos

Result = TypeVar("Result")

# A batch starts once no request has come for a pause, or after so many pauses.
PAUSE_SECONDS = 0.02
MOST_PAUSES = 10
# With so many, it takes no further photo: more questions on that one may be about to come.
ENOUGH_QUESTIONS = 8
# What the towers made of the last photos is dropped after this long without a request.
KEPT_SECONDS = 30
UPLOAD_PIXELS = 64_000_000
PICTURE_SIDE = 640


@dataclass(frozen=True)
class Upload:
    """A photo's bytes, with `questions` on it. Each answer is one of any `choices`."""

    photo: bytes
    questions: Sequence[str]
    choices: Sequence[str] | None


Waiting = tuple[Upload, asyncio.Future[list[Answer]]]


class Batcher:
    """Answers `Upload`s for the tasks of one event loop, by the model that `load` gives.

    That loads on the thread that runs it: each thread that computes gets a pool of its own, and two slow each other.
    """

    def __init__(self, load: Callable[[], Answerer]) -> None:
        self._thread = ThreadPoolExecutor(1)
        self.answerer = self._thread.submit(_warmed_up, load).result()
        self.recent = RecentPhotos()
        self._waiting: list[Waiting] = []
        self._worker: asyncio.Task[None] | None = None
        self._forgetting: asyncio.TimerHandle | None = None

    async def answer(self, upload: Upload) -> list[Answer]:
        answers: asyncio.Future[list[Answer]] = asyncio.get_running_loop().create_future()
        self._waiting.append((upload, answers))
        if self._worker is None or self._worker.done():
            self._worker = asyncio.create_task(self._answer_all_that_wait())
        return await answers

    async def explain(self, upload: Upload) -> Explanation:
        def work() -> Explanation:
            photo = read_upload(upload.photo)
            return explain(self.answerer, photo, upload.questions[0], choices=upload.choices, side=PICTURE_SIDE)

        return await self._on_the_thread(work)

    async def _on_the_thread(self, work: Callable[[], Result]) -> Result:
        def with_recent_photos() -> Result:
            with self.recent.in_use():
                return work()

        loop = asyncio.get_running_loop()
        try:
            return await loop.run_in_executor(self._thread, with_recent_photos)
        finally:
            if self._forgetting:
                self._forgetting.cancel()
            self._forgetting = loop.call_later(KEPT_SECONDS, self._thread.submit, self.recent.outputs.clear)

    async def _answer_all_that_wait(self) -> None:
        while self._waiting:
            await self._let_others_arrive()
            batch = self._next_batch()
            results = await self._on_the_thread(partial(self._answer_each, [upload for upload, _ in batch]))
            for (_, answers), result in zip(batch, results, strict=True):
                if answers.cancelled():
                    continue
                if isinstance(result, Exception):
                    answers.set_exception(result)
                else:
                    answers.set_result(result)

    async def _let_others_arrive(self) -> None:
        for _ in range(MOST_PAUSES):
            count = len(self._waiting)
            if sum(len(upload.questions) for upload, _ in self._waiting) >= QUESTIONS_IN_A_BATCH:
                return
            await asyncio.sleep(PAUSE_SECONDS)
            if len(self._waiting) == count:
                return

    def _next_batch(self) -> list[Waiting]:
        """All that wait on the photos that have waited longest."""
        questions_on: Counter[bytes] = Counter()
        for upload, _ in self._waiting:
            questions_on[upload.photo] += len(upload.questions)
        photos: list[bytes] = []
        for photo in questions_on:
            if len(photos) == IMAGES_IN_A_BATCH or sum(questions_on[each] for each in photos) >= ENOUGH_QUESTIONS:
                break
            photos.append(photo)
        batch = [waiting for waiting in self._waiting if waiting[0].photo in photos]
        self._waiting = [waiting for waiting in self._waiting if waiting[0].photo not in photos]
        return batch

    def _answer_each(self, uploads: Sequence[Upload]) -> list[list[Answer] | Exception]:
        """Their answers, or for one that fails its error. It takes no other with it."""
        try:
            return [*self._answer_together(uploads)]
        except Exception as error:
            if len(uploads) == 1:
                return [error]
        half = len(uploads) // 2
        return self._answer_each(uploads[:half]) + self._answer_each(uploads[half:])

    def _answer_together(self, uploads: Sequence[Upload]) -> list[list[Answer]]:
        photos = {content: read_upload(content) for content in dict.fromkeys(upload.photo for upload in uploads)}
        asked = [(upload, question) for upload in uploads for question in upload.questions]
        answers = iter(
            self.answerer(
                [photos[upload.photo] for upload, _ in asked],
                [question for _, question in asked],
                choices=[upload.choices for upload, _ in asked],
            )
        )
        return [[next(answers) for _ in upload.questions] for upload in uploads]


def _warmed_up(load: Callable[[], Answerer]) -> Answerer:
    """So that no client waits for a part to load."""
    answerer = load()
    try:
        answerer(Image.new("RGB", (224, 224)), "What is this?")
    except UserError as error:
        raise UserError(f"The service takes photos, which this model cannot answer on. {error}") from error
    return answerer


def read_upload(content: bytes) -> Image.Image:
    """The photo, upright and in RGB."""
    try:
        with open_photo(io.BytesIO(content)) as photo:
            if photo.format == "EPS":  # Pillow would have Ghostscript run it.
                raise UserError("The image is a PostScript program, and no photo.")
            limits.require_within(UPLOAD_PIXELS, photo.width * photo.height, "pixels", "The image")
            return to_upright_rgb(photo)
    except UserError as error:
        if isinstance(error.__cause__, UnidentifiedImageError):
            raise UserError("That file is not a photo. JPEG, PNG, WebP, HEIC, TIFF and DICOM all work.") from error
        raise
