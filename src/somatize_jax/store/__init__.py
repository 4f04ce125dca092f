"""Where a study's record is kept: in memory, or in a folder with nobody in charge.

All that a study knows is a `journal` of entries. `state` replays them into a table of trials.
`header` is what the scores in a folder have in common, `files` has the locks and the safe writes,
and `workers` tells the living workers from the dead. docs/store.md describes the format.
"""
