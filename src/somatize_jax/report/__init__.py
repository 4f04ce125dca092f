"""Results as users read them: the best trials, dataframes, plots and one HTML page."""
