"""Small tools for what users pass in, which know nothing of searches."""
