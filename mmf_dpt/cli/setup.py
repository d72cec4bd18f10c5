"""`mmf-dpt setup`: fetch MMF."""


def setup() -> None:
    """Fetch MMF now, for machines that will have no network, and say where it is."""
    from mmf_dpt.mmf_compat.locate import find_host

    print(f"MMF is in {find_host()}")
