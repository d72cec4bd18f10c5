"""Which questions are answered together, so that each image is read and encoded once."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from mmf_dpt.model.batch import AnyImage, image_key
from mmf_dpt.model.budget import Budget
from mmf_dpt.sequences import batched

QUESTIONS_IN_A_BATCH = 64
IMAGES_IN_A_BATCH = 8
# An image with more questions than this is encoded again, which then adds little to their own work.
QUESTIONS_ON_ONE_IMAGE = 128
CHARACTERS_IN_A_TOKEN = 3
OTHER_TOKENS = 16  # Of a prompt, beside its question.

Item = TypeVar("Item")
Result = TypeVar("Result")


def batches_by_image(images: Iterable[Hashable]) -> list[list[int]]:
    """The questions' numbers in batches of whole images, given each question's image."""
    by_image: dict[Hashable, list[int]] = defaultdict(list)
    for number, image in enumerate(images):
        by_image[image].append(number)
    batches: list[list[int]] = []
    image_count = 0
    for numbers in by_image.values():
        for part in batched(numbers, QUESTIONS_ON_ONE_IMAGE):
            if not batches or image_count == IMAGES_IN_A_BATCH or len(batches[-1]) + len(part) > QUESTIONS_IN_A_BATCH:
                batches.append([])
                image_count = 0
            batches[-1] += part
            image_count += 1
    return batches


def within_budget(
    batches: Iterable[list[int]], budget: Budget, images: Sequence[AnyImage], questions: Sequence[str]
) -> Iterator[list[int]]:
    """The `batches`, each cut where it would go over the `budget`. A prompt's length is guessed from its question's."""
    for numbers in batches:
        lengths = [len(str(questions[number])) // CHARACTERS_IN_A_TOKEN + OTHER_TOKENS for number in numbers]
        for stretch in budget.cut([image_key(images[number]) for number in numbers], lengths):
            yield numbers[stretch]


def read_ahead(read: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """`map`, which reads the next item in a thread while its caller works on the last."""
    with ThreadPoolExecutor(1) as thread:
        current = None
        for item in items:
            following = thread.submit(read, item)
            if current:
                yield current.result()
            current = following
        if current:
            yield current.result()
