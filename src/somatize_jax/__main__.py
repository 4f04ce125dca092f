"""`python -m somatize_jax`, which is the `somatize-jax` command."""

import sys

from somatize_jax.cli import main

if __name__ == "__main__":
    sys.exit(main())
