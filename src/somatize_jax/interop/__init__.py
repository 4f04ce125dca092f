"""Ways in and out of other libraries. Each imports its library only when it is used."""
