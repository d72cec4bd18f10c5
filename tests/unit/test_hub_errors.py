"""Each of the hub's refusals is named by its cause."""

import pytest
from huggingface_hub import constants

from mmf_dpt import Answerer, UserError
from mmf_dpt.files.hub import bytes_to_fetch, read_pixel_statistics
from tests.support.hub import mock_hub

GATED = (403, {"X-Error-Code": "GatedRepo"})
REFUSALS = {
    "is gated. Accept its terms": GATED,
    "refuses your token": (401, {"X-Error-Message": "Invalid credentials in Authorization header"}),
    "rate limit": (429, {}),
    r"has a fault \(HTTP 503\)": (503, {}),
    "nor a model that the hub will give": (404, {"X-Error-Code": "RepoNotFound"}),
}


@pytest.mark.parametrize("cause", REFUSALS)
def test_a_refusal_is_named(tmp_path, cause):
    with mock_hub(tmp_path, {}, {"lab/chat": REFUSALS[cause]}), pytest.raises(UserError, match=cause):
        Answerer.load("lab/chat")


def test_a_revision_that_is_not_there_is_named(weights, tmp_path):
    with mock_hub(tmp_path, {"lab/chat": weights["vlm"]}), pytest.raises(UserError, match="has no revision 'v9'"):
        Answerer.load("lab/chat@v9")


def test_being_offline_is_named(tmp_path, monkeypatch):
    with (
        mock_hub(tmp_path, {}),
        monkeypatch.context() as patch,
        pytest.raises(UserError, match="HF_HUB_OFFLINE is set"),
    ):
        patch.setattr(constants, "HF_HUB_OFFLINE", True)
        Answerer.load("lab/chat")


def test_weights_that_are_gated_behind_a_public_config_are_named(weights, tmp_path):
    with (
        mock_hub(tmp_path, {"lab/chat": weights["vlm"]}, {".safetensors": GATED}),
        pytest.raises(UserError, match="gated"),
    ):
        Answerer.load("lab/chat")


def test_a_file_that_the_hub_fails_to_give_does_not_pass_for_an_absent_one(weights, tmp_path):
    refusals = {"preprocessor_config.json": (429, {})}
    with mock_hub(tmp_path, {"lab/blip": weights["blip"]}, refusals), pytest.raises(UserError, match="rate limit"):
        read_pixel_statistics("lab/blip", [0.5] * 3, [0.5] * 3)


def test_sharded_weights_count_until_they_are_fetched(weights, tmp_path):
    shards = list(weights["vlm"].glob("*.safetensors"))
    with mock_hub(tmp_path, {"lab/chat": weights["vlm"]}):
        assert (len(shards) > 1, bytes_to_fetch("lab/chat")) == (True, sum(shard.stat().st_size for shard in shards))
        Answerer.load("lab/chat")
        assert bytes_to_fetch("lab/chat") == 0
