"""What a run would read of a user's own data, and every problem with it."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from mmf_dpt.data.datasets.custom import Custom
from mmf_dpt.data.datasets.own_labels import label_notices
from mmf_dpt.data.datasets.own_questions import OwnQuestions
from mmf_dpt.data.images.identity import Identity
from mmf_dpt.data.images.photos import Photos
from mmf_dpt.data.questions.record import NOTHING
from mmf_dpt.data.questions.split_names import splits_meant
from mmf_dpt.errors import UserError, join_names
from mmf_dpt.files.tables import Row


@dataclass(frozen=True)
class FirstQuestion:
    """The first question as it is read. `image` is the photo's path in its folder."""

    image: str
    question: str
    answers: list[str]


@dataclass(frozen=True)
class FirstWithChoices(FirstQuestion):
    """One that has its own."""

    choices: list[str]


@dataclass
class Findings:
    """The data can be used if there are no `errors`."""

    tables: list[str] = field(default_factory=list)
    questions: int = 0
    images: int = 0
    answers: int = 0  # Distinct ones.
    splits: dict[str, int] = field(default_factory=dict)
    first: FirstQuestion | None = None
    errors: list[str] = field(default_factory=list)
    notices: list[str] = field(default_factory=list)


def check_own_data(source: Custom) -> Findings:
    """Read the tables, and decode each photo that they name."""
    try:
        read, photos = source.read()
    except UserError as error:
        return Findings(errors=[str(error)])
    image_ids = list(dict.fromkeys(row["image_id"] for row in read.rows))
    identities = photos.identities([image for image in image_ids if image in photos.paths])
    findings = Findings(
        tables=[str(path) for path in source.table_splits],
        questions=len(read.rows),
        images=len(image_ids),
        answers=len({row["answer"] for row in read.rows} - {None}),
        splits=dict(Counter(row["split"] for row in read.rows)),
        first=_first_question(read, photos, source.photo_folder),
        errors=[*read.errors, *(photo.fault for photo in identities.values() if photo.fault)],
        notices=read.notices,
    )
    findings.notices += _split_notices(findings, read)
    findings.notices += _overlap_notices(read.rows, identities)
    findings.notices += label_notices(read.rows, identities)
    try:
        source.require_current_features()
    except UserError as error:
        findings.notices.append(str(error))
    return findings


def _first_question(read: OwnQuestions, photos: Photos, folder: Path) -> FirstQuestion | None:
    if read.first is None:
        return None
    image = read.first.image_id
    if photo := photos.paths.get(image):
        image = photo.relative_to(folder).as_posix() if photo.is_relative_to(folder) else photo.name
    record = read.first.record
    if record.choices:
        return FirstWithChoices(image, record.question, record.answers, record.choices)
    return FirstQuestion(image, record.question, record.answers)


def _split_notices(findings: Findings, read: OwnQuestions) -> list[str]:
    if not read.rows:
        return []
    if not findings.answers:
        return ["No question has an answer, so the table can be answered, but not trained on."]
    meant = {role: splits_meant(role, findings.splits) for role in ("train", "val", "test")}
    notices = [
        f"There is no {role} split, which a run needs by default." for role in ("train", "test") if not meant[role]
    ]
    for split, size in findings.splits.items():
        if not any(split in splits for splits in meant.values()):
            notices.append(f"A run reads the {size:,} questions of '{split}' only if its option `splits` names that.")
    return notices


def _overlap_notices(rows: Sequence[Row], identities: Mapping[str, Identity]) -> Iterator[str]:
    """What the held-out splits share with train. Only a table's own splits can."""
    asked = [(row, identities[row["image_id"]]) for row in rows if row["image_id"] in identities]
    training = [(photo, row["question"]) for row, photo in asked if row["split"] == "train"]
    record = NOTHING.adding([photo for photo, _ in training], training)
    held_out = [(row, photo) for row, photo in asked if row["split"] != "train"]
    on_photos = [row["image_id"] for row, photo in held_out if record.has_photo(photo)]
    repeats = [row["id"] for row, photo in held_out if record.has_question(photo, row["question"])]
    if on_photos:
        images = join_names(dict.fromkeys(on_photos), 5)
        yield f"{len(on_photos):,} held-out questions are on photos that train has too, under any name: {images}."
    if repeats:
        ids = join_names(repeats, 5)
        yield f"{len(repeats):,} are held out, but train has the same question on the same photo. Their ids: {ids}."
