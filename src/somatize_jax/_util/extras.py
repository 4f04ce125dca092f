"""Importing what only an extra installs."""

import importlib
from types import ModuleType


def need(module: str, extra: str) -> ModuleType:
    """A module, or an error that names the extra to install."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise ImportError(
            f'this needs {module}, which comes with the "{extra}" extra of somatize-jax. '
            f'In its folder, run: pip install ".[{extra}]"'
        ) from error
