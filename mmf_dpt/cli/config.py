"""`mmf-dpt config`."""

import typer


def config(context: typer.Context) -> None:
    """Print the whole config that a run would have: config=FILE [key=value ...]. It needs no data."""
    from omegaconf import OmegaConf

    from mmf_dpt.launch.job import read_configuration
    from mmf_dpt.mmf_compat.checks import config_errors

    configuration = read_configuration(context.args)
    with config_errors():
        print(OmegaConf.to_yaml(configuration.get_config(), resolve=True), end="")
