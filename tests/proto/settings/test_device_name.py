import pytest

from kvstore_proto.errors import SettingsError
from kvstore_proto.settings import ClientSettings, load


def settings_with(device_name):
    return load(ClientSettings, overrides={"device_name": device_name})


@pytest.mark.parametrize(
    "given", ['{"0": "mlx5_0", "1": "mlx5_1, mlx5_2"}', {0: "mlx5_0", 1: ["mlx5_1", "mlx5_2"]}], ids=["JSON", "YAML"]
)
def test_a_map_gives_each_rank_its_nics_and_a_node_all_of_them(given):
    for settings in (settings_with(given), settings_with(settings_with(given).device_name)):
        assert [settings.device_names(rank) for rank in range(3)] == [["mlx5_0"], ["mlx5_1", "mlx5_2"], []]
        assert settings.device_names(None) == ["mlx5_0", "mlx5_1", "mlx5_2"]


def test_a_list_is_for_every_rank():
    settings = settings_with("mlx5_0, mlx5_1")
    assert settings.device_name == "mlx5_0,mlx5_1" and settings.device_names(7) == ["mlx5_0", "mlx5_1"]


@pytest.mark.parametrize("given", ['{"0": "mlx5_0"', '{"gpu0": "mlx5_0"}', "{}", {"0": 5}, {"-1": "mlx5_0"}])
def test_a_bad_map_is_refused(given):
    with pytest.raises(SettingsError, match="device_name"):
        settings_with(given)
