"""Declaration-based prompt tuning for visual question answering, as a plugin for MMF.

Importing this package loads neither MMF nor torch. `import mmf_dpt.plugins` does, and registers everything.
"""

__version__ = "0.1.0"
