"""Tables and pictures of any set of trials."""
