"""`tune.run` and `ExperimentAnalysis`, over `Tuner` and `ResultGrid`. The core never imports it."""
