"""MMF's checkpoint, which under any trainer loses nothing of an earlier run in its folder."""

from collections.abc import Sequence
from pathlib import Path

from mmf.utils.checkpoint import Checkpoint
from mmf.utils.distributed import is_master, synchronize
from omegaconf import OmegaConf

from mmf_dpt.console import notice
from mmf_dpt.files.atomic import write_text
from mmf_dpt.files.runs import CONFIG_FILE, RESULTS, WEIGHTS, WHOLE_RUN, files_in, move_aside
from mmf_dpt.mmf_compat.checks import stages


class KeepingCheckpoint(Checkpoint):
    """Moves what a run would replace to `earlier/<number>`."""

    def save_config(self) -> None:
        """Nothing, as MMF calls this while the earlier run's config is still in its place."""

    def write_config(self) -> None:
        write_text(Path(self.save_dir, CONFIG_FILE), OmegaConf.to_yaml(self.config, resolve=True))

    @property
    def goes_on(self) -> bool:
        """Whether this run resumes the one in its folder."""
        saved = (Path(self.save_dir, f"{self.ckpt_prefix}{name}.ckpt") for name in ("best", "current"))
        return bool(self.config.checkpoint.resume) and any(path.is_file() for path in saved)

    def make_room(self, replaces_results: bool, others: Sequence[str] = ()) -> None:
        """Before training, move an earlier run aside, with the files `others`.

        A run that goes on moves only results that it would leave untrue, as it writes no new ones.
        """
        folder = Path(self.save_dir)
        if not self.goes_on and files_in(folder, (*WEIGHTS, *RESULTS)):
            destination = move_aside(folder, (*WHOLE_RUN, *others))
            notice(f"Moved an earlier run to {destination}. To go on with a run, pass checkpoint.resume=true.")
        elif self.goes_on and not replaces_results and files_in(folder, RESULTS):
            destination = move_aside(folder, (*RESULTS, "*_final.pth"), copied=[CONFIG_FILE])
            notice(f"Moved the results so far, and the weights that gave them, to {destination}.")


class UpstreamCheckpoint(KeepingCheckpoint):
    """For MMF's own trainers, which write no results."""

    def load_state_dict(self) -> None:
        """Load what the config names, which may be the earlier run's, and only then move that."""
        super().load_state_dict()
        synchronize()
        if not is_master():
            return
        trains = "train" in stages(self.config.run_type)
        if trains:
            self.make_room(replaces_results=False)
        if trains or not Path(self.save_dir, CONFIG_FILE).exists():
            self.write_config()
