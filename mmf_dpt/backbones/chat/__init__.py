"""The parts of the backbone `vlm`."""
