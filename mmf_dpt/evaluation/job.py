"""One model on the rows of a user's tables: what is asked, how it is answered, and how right that is."""

import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from mmf_dpt import __version__
from mmf_dpt.answering.answerer import Answerer
from mmf_dpt.answering.batching import QUESTIONS_ON_ONE_IMAGE
from mmf_dpt.console import ProgressBar, notice, notice_once
from mmf_dpt.data.datasets.custom import Custom
from mmf_dpt.data.images.identity import Identity, identify
from mmf_dpt.data.images.photos import read_photo
from mmf_dpt.data.images.regions import Regions, RegionStore
from mmf_dpt.data.questions.matching import labels_of, own_score
from mmf_dpt.data.sheets.questions import QuestionReader
from mmf_dpt.data.sheets.records import Record
from mmf_dpt.data.sheets.rows import SheetRow
from mmf_dpt.errors import UserError
from mmf_dpt.evaluation.table import AnswerStep, Entry, ScoreTable
from mmf_dpt.extraction.extractors import Extractor
from mmf_dpt.files.cache import digest, file_stamps
from mmf_dpt.files.hub import local_path
from mmf_dpt.files.pins import Pin
from mmf_dpt.files.runs import final_weights
from mmf_dpt.model.answers import Answer
from mmf_dpt.scoring.seen import Seen

QUESTIONS_IN_A_STEP = QUESTIONS_ON_ONE_IMAGE  # Between two saves.


class Key(NamedTuple):
    """A question on an image. The `photo` is its path, or "" if it has only features. `version` changes with either."""

    photo: str
    image_id: str
    version: str
    question: str
    choices: list[str]

    def add_to(self, table: ScoreTable[str]) -> None:
        table.add(json.dumps(self), image=json.dumps([self.photo, self.image_id]))


@dataclass(frozen=True)
class Result:
    """A model's answer, and what its record of training says of the question."""

    answer: Answer
    is_trained_photo: bool
    is_trained_question: bool
    has_whole_record: bool


@dataclass(frozen=True)
class ModelChoice:
    """A model, with the options of `Answerer.load` that it answers with."""

    path: str
    device: str | None = None
    choices: Sequence[str] | None = None
    precision: str | None = None
    candidate_floor: float | None = None
    trust_code: bool = False

    def load(self) -> Answerer:
        return Answerer.load(**asdict(self))

    @property
    def key(self) -> str:
        """Changes when its answers may."""
        path = local_path(self.path)
        if path is None:
            model: object = [self.path, Pin.of(self.path, with_checksum=False).revision]
        elif final_weights(path).is_file():
            model = file_stamps([final_weights(path)])
        else:
            model = file_stamps(sorted(filter(_is_part_of_a_model, path.rglob("*"))))
        return digest([__version__, model, self.device, self.choices, self.precision, self.candidate_floor])


@dataclass(frozen=True)
class Asked:
    """A question of a table, or the `problem` that keeps a row from having one."""

    row: SheetRow
    number: int  # Of the table's row, from 0.
    record: Record | None = None
    key: Key | None = None
    problem: str | None = None
    asks_nothing: bool = False  # Whether the row itself says that it has no photo or no question.

    def result_in(self, table: ScoreTable[str]) -> Result | str:
        """Its result, or the reason why it has none."""
        entry = table.get(json.dumps(self.key)) if self.key else self.problem
        if entry is None:
            raise UserError(f"{self.row.where} or its photo changed meanwhile. The same command answers what is new.")
        if isinstance(entry, str):
            return entry
        return Result(**{**entry.fields, "answer": Answer.from_json(entry.fields["answer"])})

    def score(self, result: Result) -> float | None:
        """From 0 to 1. None if it has no true answer."""
        record = self.record
        if record is None or not record.answers:
            return None
        return own_score(labels_of(record.answers, record.long_answers, record.scores), result.answer.answer)


def asked_in(source: Custom) -> Iterator[Asked]:
    """One pass over the tables. Their notices are shown."""
    finder = source.finder()
    reader = QuestionReader(list(source.table_splits), source.columns)
    features_version = "" if finder.files or not source.image_ids else str(source.regions().key)
    for table, table_split in source.table_splits.items():
        for number, read in enumerate(reader.rows(table)):
            if read.problem or not read.records:
                problem = read.problem or f"{read.row.where} has no question."
                yield Asked(read.row, number, problem=problem, asks_nothing=not read.problem)
            for record in read.records:
                record = replace(record, split=record.split or table_split or "")
                if not record.image:
                    yield Asked(read.row, number, record, problem=f"{record.where} has no image.", asks_nothing=True)
                    continue
                try:
                    image_id = finder.find(record.image, record.where, table, record.id)
                except UserError as error:
                    yield Asked(read.row, number, record, problem=str(error))
                    continue
                key = Key("", image_id, features_version, record.question, sorted(record.choices))
                if photo := finder.files.get(image_id):
                    stat = photo.stat() if photo.exists() else photo.lstat()
                    key = key._replace(photo=str(photo.absolute()), version=f"{stat.st_size} {stat.st_mtime_ns}")
                yield Asked(read.row, number, record, key)
    for line in reader.notices:
        notice_once(line)


def job_key(model: ModelChoice, source: Custom, top_k: int) -> str:
    """A stopped job goes on only with the same model, tables and options."""
    return digest([model.key, [str(table.resolve()) for table in source.table_splits], asdict(source.columns), top_k])


def answer_all(
    table: ScoreTable[str], model: ModelChoice, source: Custom, true_answers: Iterable[str], top_k: int
) -> None:
    """Fill the `table` with answers to the `source`'s questions, spelled as `true_answers` are."""
    table.fill("Answering", QUESTIONS_IN_A_STEP, lambda: _answer_step(model.load(), source, true_answers, top_k))


def _answer_step(answerer: Answerer, source: Custom, true_answers: Iterable[str], top_k: int) -> AnswerStep[str]:
    pipeline = answerer.model.pipeline
    pipeline.names = replace(pipeline.names, in_table=[*pipeline.names.in_table, *true_answers])
    notice(f"The confidence is {answerer.model.confidence}.")
    info = pipeline.info
    takes_photos = (
        pipeline.processor.reads_photos or Extractor.from_name(info.detector, info.extractor_copy) is not None
    )
    reads_features = not takes_photos and source.has_features
    return partial(_answer, answerer, source, cache(source.regions), reads_features, top_k)


def _answer(
    answerer: Answerer,
    source: Custom,
    open_store: Callable[[], RegionStore],
    reads_features: bool,
    top_k: int,
    questions: Sequence[str],
    bar: ProgressBar,
) -> Iterator[Entry | str]:
    """Each question's `Result`, or the fault of its photo."""
    keys = [Key(*json.loads(question)) for question in questions]
    photos = {key.image_id: Path(key.photo) for key in keys if key.photo}
    identities = dict(zip(photos, identify(list(photos.values()), read_photo), strict=True))
    images: dict[str, str | Regions] = {image_id: str(path) for image_id, path in photos.items()}
    if image_ids := list(dict.fromkeys(key.image_id for key in keys if reads_features or not key.photo)):
        store = open_store()
        store.require(image_ids, source)
        for image_id, regions in zip(image_ids, store.read(image_ids), strict=True):
            images[image_id] = regions
            identities.setdefault(image_id, Identity.without_photo(image_id, regions.features.tobytes()))

    sound = [key for key in keys if not identities[key.image_id].fault]
    choices = [key.choices or None for key in sound]
    asked = [images[key.image_id] for key in sound], [key.question for key in sound]
    answers = iter(answerer(*asked, top_k=top_k, choices=choices))
    bar.advance(len(keys))
    record = answerer.model.pipeline.info.trained_on
    for key in keys:
        photo = identities[key.image_id]
        if photo.fault:
            yield photo.fault
            continue
        result = Result(
            answer=next(answers),
            is_trained_photo=record.has_photo(photo),
            is_trained_question=record.has_question(photo, key.question),
            has_whole_record=record.is_whole,
        )
        yield Entry(asdict(result))


@dataclass
class Tally:
    """For each labelled question: its score, and what the model had seen of it."""

    scores: list[float] = field(default_factory=list)
    _seen: list[tuple[bool, bool, bool]] = field(default_factory=list)

    def add(self, score: float, result: Result) -> None:
        self.scores.append(score)
        self._seen.append((result.is_trained_photo, result.is_trained_question, result.has_whole_record))

    @property
    def accuracy(self) -> float:
        """In percent."""
        return 100 * sum(self.scores) / len(self.scores)

    @property
    def seen(self) -> Seen | None:
        scores = np.array(self.scores)
        on_photos, repeated, is_whole = np.array(self._seen).T
        return Seen.of(on_photos, repeated, lambda rows: float(100 * scores[rows].mean()), bool(is_whole.all()))


def _is_part_of_a_model(path: Path) -> bool:
    """Not so a hidden file or bytecode, which loading or this job may write."""
    return path.is_file() and not path.name.startswith(".") and path.suffix != ".pyc"
