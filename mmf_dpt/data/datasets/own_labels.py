"""What may be wrong with the labels of a user's own data."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence

from mmf_dpt.data.images.identity import Identity
from mmf_dpt.data.questions.instructions import without_instruction
from mmf_dpt.data.questions.matching import accepted_answers, answer_key, question_key
from mmf_dpt.errors import join_names
from mmf_dpt.files.tables import Row

FEWEST_EXAMPLES = 3
SHORTEST_MISSPELLED = 4
LONGEST_MISSPELLED = 40
SHOWN = 5


def label_notices(rows: Sequence[Row], photos: Mapping[str, Identity]) -> Iterator[str]:
    """A line for each kind of doubt about the `rows` of a question table."""
    labelled = [row for row in rows if row["answer"] is not None]
    counts = Counter(row["answer"] for row in labelled)
    if pairs := _near_spellings(counts):
        shown = (f"'{rare}' ({counts[rare]}) and '{usual}' ({counts[usual]})" for rare, usual in pairs)
        yield f"These answers are spelled nearly alike, and count as different: {join_names(shown, 2 * SHOWN)}."
    if conflicts := list(_conflicts(labelled, photos)):
        yield f"{len(conflicts):,} questions have different answers on one photo: {join_names(conflicts, SHOWN)}."

    training = Counter(row["answer"] for row in labelled if row["split"] == "train" and not row.get("choices"))
    if rare := [f"'{answer}'" for answer, count in training.items() if count < FEWEST_EXAMPLES]:
        yield (
            f"{len(rare):,} of train's {len(training):,} answers have fewer than {FEWEST_EXAMPLES} examples, "
            f"which is too rare to learn: {join_names(rare, SHOWN)}."
        )
    endings = Counter(
        without_instruction(question).partition("? ")[2] for question in {row["question"] for row in rows}
    )
    for ending, count in endings.most_common(2):
        if ending and "?" not in ending and count >= FEWEST_EXAMPLES and 2 * count > endings.total():
            yield f"{count:,} different questions end in '{ending}'. BLIP does better without an instruction."


def _near_spellings(counts: Counter[str]) -> list[tuple[str, str]]:
    """Pairs of a rarer and a commoner answer that are equal but for spaces and marks, or but for one letter each.

    Two common answers are both meant, as "left" and "lift" may be, unless one is the other's plural.
    """
    alike: dict[str, list[str]] = defaultdict(list)
    pairs: dict[tuple[str, str], None] = {}
    for answer, count in counts.most_common():
        letters = "".join(filter(str.isalnum, answer_key(answer)))
        if not (letters.isalpha() and SHORTEST_MISSPELLED <= len(letters) <= LONGEST_MISSPELLED):
            continue
        for variant in dict.fromkeys([letters, *(letters[:n] + letters[n + 1 :] for n in range(len(letters)))]):
            for usual in alike[variant][:1]:
                is_plural = answer_key(answer).removesuffix("s") == answer_key(usual).removesuffix("s")
                if is_plural or count < FEWEST_EXAMPLES or 3 * count <= counts[usual]:
                    pairs[answer, usual] = None
            alike[variant].append(answer)
    return list(pairs)


def _conflicts(rows: Sequence[Row], photos: Mapping[str, Identity]) -> Iterator[str]:
    first: dict[tuple[object, ...], Row] = {}
    for row in rows:
        photo = photos[row["image_id"]].pixels if row["image_id"] in photos else row["image_id"]
        earlier = first.setdefault((photo, question_key(row["question"]), *sorted(row.get("choices") or ())), row)
        if not set(accepted_answers(earlier)) & set(accepted_answers(row)):
            yield f"'{row['question'][:60]}' on {row['image_id']} is '{earlier['answer']}' and '{row['answer']}'"
