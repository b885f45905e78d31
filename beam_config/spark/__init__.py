"""Runs a Beam graph on Spark, by writing it into a jar for spark-submit."""
