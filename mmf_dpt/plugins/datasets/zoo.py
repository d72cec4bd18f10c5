"""The zoo's datasets with all that MMF's own builders never load: photos for ViLT, tags, and GAP's priors."""

from typing import Any, ClassVar

from filelock import FileLock
from mmf.common.registry import registry
from mmf.datasets.mmf_dataset_builder import MMFDatasetBuilder
from omegaconf import DictConfig

from mmf_dpt.data.questions.splits import Selection
from mmf_dpt.plugins.datasets.builder import ImageQuestionsBuilder
from mmf_dpt.plugins.datasets.options import ImageOptions
from mmf_dpt.scoring import submissions
from mmf_dpt.scoring.scores import Benchmark
from mmf_dpt.scoring.tables import TableBenchmark


class ZooBuilder(ImageQuestionsBuilder, MMFDatasetBuilder):
    """A builder that downloads as MMF's does, and reads as ours do."""

    requirements: ClassVar[tuple[str, ...]]
    submission: ClassVar[submissions.Submission]

    @classmethod
    def fetch(cls, config: DictConfig, options: ImageOptions, images: set[str]) -> None:
        if config.env.download_datasets:
            kinds = {"use_features": "regions" in images and not options.features, "use_images": "photos" in images}
            with FileLock(f"{config.env.data_dir}/download.lock"):  # Every process of a job comes here.
                MMFDatasetBuilder.build(cls(), {"zoo_requirements": cls.requirements, **kinds})

    def benchmark(self, source: Any, splits: list[str], questions: Selection) -> Benchmark:
        return TableBenchmark(questions.table, self.submission)


@registry.register_builder("dpt_zoo_vqa2")
class ZooVqa2Builder(ZooBuilder):
    name = "dpt_zoo_vqa2"
    submission = submissions.VQA
    min_answer_count = 9
    requirements = ("coco.defaults", "vqa2.defaults")


@registry.register_builder("dpt_zoo_vizwiz")
class ZooVizWizBuilder(ZooBuilder):
    name = "dpt_zoo_vizwiz"
    submission = submissions.VIZWIZ
    requirements = ("vizwiz.v2019",)


@registry.register_builder("dpt_zoo_gqa")
class ZooGqaBuilder(ZooBuilder):
    name = "dpt_zoo_gqa"
    submission = submissions.GQA
    requirements = ("gqa.defaults",)
