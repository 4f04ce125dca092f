"""Where a record is kept: in memory, or in a folder with nobody in charge."""
