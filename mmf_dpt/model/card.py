"""An export's model card. It holds no training row and no local path."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from huggingface_hub import ModelCard, ModelCardData

from mmf_dpt.errors import UserError
from mmf_dpt.files.hub import CARD, find_file, local_path, split_revision
from mmf_dpt.model.module import VqaModel
from mmf_dpt.model.saved import is_export

TEMPLATE = Path(__file__).with_name("card.md")
LIBRARY = "mmf-dpt"
PLACE = '"path/to/this/folder"'
PLACE_COMMENT = "# Or this model's name on the hub."


@dataclass(frozen=True)
class Base:
    """Pretrained weights that a model was built from. Those in a local folder have no `name`."""

    name: str | None
    licence: str | None

    @classmethod
    def of(cls, source: str) -> "Base":
        """By its own card. Weights that lie in an export are that export's base."""
        path = local_path(source)
        if path is None:
            return cls(split_revision(source)[0], _card_data(source).license)
        if is_export(path.parent):
            earlier = _card_data(str(path.parent))
            return cls(earlier.get("base_model"), earlier.license)
        return cls(None, _card_data(source).license)


def _card_data(source: str) -> ModelCardData:
    with suppress(UserError, ValueError):
        if path := find_file(source, CARD):
            return ModelCard.load(path).data
    return ModelCardData()


def answerer_lines(takes_photos: bool, has_code: bool) -> str:
    """The lines that load an ordinary export."""
    consent = ", trust_code=True" if has_code else ""
    image = "photo.jpg" if takes_photos else "features.npz"
    return (
        "from mmf_dpt import Answerer\n\n"
        f"answerer = Answerer.load({PLACE}{consent})  {PLACE_COMMENT}\n"
        f'print(answerer("{image}", "What is this?").answer)'
    )


def write_card(
    folder: Path, model: VqaModel, library: str, lines: str, results: Sequence[str], own_results: Sequence[str] = ()
) -> None:
    """Write the card of a folder that `library` loads by these `lines`. One with only a part has its `own_results`."""
    weights = model.backbone.sources().get("weights")
    base = Base.of(weights) if weights else Base(None, None)
    encoders = [Base.of(source) for source in model.options.fitted_head.sources.values() if not local_path(source)]
    data = ModelCardData(
        base_model=base.name,
        license=base.licence,
        library_name=library,
        pipeline_tag="visual-question-answering",
        tags=[LIBRARY],
    )
    card = ModelCard.from_template(
        data,
        template_str=TEMPLATE.read_text(encoding="utf-8"),
        backbone=model.options.backbone["type"],
        base=base,
        encoders=encoders if library == LIBRARY else [],
        record=model.pipeline.info.trained_on,
        answers=len(model.answers),
        is_whole=library == LIBRARY,
        lines=lines,
        results=results,
        own_results=own_results,
    )
    card.save(folder / CARD)
