"""What `sweep`, `Study` and `SearchCV` share: one table of trials, and all that reads it.

A loop writes points and reports into a `table.TrialTable`. From it `policy.StoppingPolicy` says
which trials end, `feed.SamplerFeed` asks the sampler for the next points, and `ranking` says which
trials are the best.
"""
