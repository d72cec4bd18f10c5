"""The datasets, by the names that a config gives them."""

from dataclasses import replace
from typing import cast

from mmf.common.registry import registry
from omegaconf import DictConfig

from mmf_dpt.console import notice_once
from mmf_dpt.data.datasets.catalog import open_own_data
from mmf_dpt.data.datasets.custom import Custom
from mmf_dpt.data.datasets.gqa import Gqa
from mmf_dpt.data.datasets.own_splits import Reading
from mmf_dpt.data.datasets.vqa import Vqa2
from mmf_dpt.data.questions.matching import own_score
from mmf_dpt.data.questions.splits import ROLES, Selection
from mmf_dpt.extraction.extractors import Extractor
from mmf_dpt.mmf_compat.checks import splits_in_use
from mmf_dpt.plugins.datasets.builder import ImageQuestionsBuilder
from mmf_dpt.plugins.datasets.dataset import BatchedDataset
from mmf_dpt.plugins.datasets.origin import inherited_record, is_its_table, reading_of, starting_model
from mmf_dpt.scoring import submissions
from mmf_dpt.scoring.gqa import GqaBenchmark
from mmf_dpt.scoring.scores import Benchmark
from mmf_dpt.scoring.tables import TableBenchmark
from mmf_dpt.scoring.vqa import VqaBenchmark


@registry.register_builder("dpt_gqa")
class GqaBuilder(ImageQuestionsBuilder):
    """GQA, with its official metrics."""

    name = "dpt_gqa"

    def benchmark(self, source: Gqa, splits: list[str], questions: Selection) -> Benchmark:
        return GqaBenchmark(source.question_files(splits), source.choices_files(splits), questions)


@registry.register_builder("dpt_vqa2")
class Vqa2Builder(ImageQuestionsBuilder):
    """VQA v2, with its official accuracy."""

    name = "dpt_vqa2"
    min_answer_count = 9

    def benchmark(self, source: Vqa2, splits: list[str], questions: Selection) -> Benchmark:
        return VqaBenchmark(source.annotation_files(splits))


@registry.register_builder("dpt_vqacp2")
class VqaCp2Builder(Vqa2Builder):
    """VQA-CP v2."""

    name = "dpt_vqacp2"


@registry.register_builder("dpt_easy_vqa")
class EasyVqaBuilder(ImageQuestionsBuilder):
    """easy-VQA, which comes in a package."""

    name = "dpt_easy_vqa"


@registry.register_builder("dpt_custom")
class CustomBuilder(ImageQuestionsBuilder):
    """A user's own table and photos."""

    name = "dpt_custom"

    @classmethod
    def source(cls, config: DictConfig) -> Custom:
        """With the splits that the starting model had. A model is scored on all rows of a table that is new to it."""
        options = cls.options(config)
        job = config.get("stage_of", config)  # GAP's grounder trains on its job's questions.
        source = replace(open_own_data(vars(options)), reading=reading_of(job), trained_on=inherited_record(job))
        origin = starting_model(config)
        if origin is None or "train" in splits_in_use(config.run_type) or source.has_own_splits:
            return source
        training = options.plan.select(source, "train") if source.split_sizes["train"] else None
        if training and is_its_table(origin, source, training.image_ids):
            return source
        return replace(source, reading=Reading("none"))

    @classmethod
    def require(cls, config: DictConfig, source: Custom, splits: list[str], images: str) -> None:
        """Missing features are to be made as those of the starting model were."""
        origin = starting_model(config)
        extractor = Extractor.from_name(origin.info.detector) if origin else None
        source.require(splits, images, f"--model {extractor.name}" if extractor else "")

    def load(self, section: DictConfig, role: str) -> BatchedDataset | None:
        options = self.options(registry.get("config"))
        source = cast(Custom, self.loaded_source(registry.get("config")))
        for split, size in source.unused_splits(options.splits_of(list(ROLES))).items():
            notice_once(f"The {size:,} questions of the split '{split}' are left out: `splits` does not name it.")
        return super().load(section, role)

    def benchmark(self, source: object, splits: list[str], questions: Selection) -> Benchmark:
        return TableBenchmark(questions.table, submissions.CUSTOM, own_score)
